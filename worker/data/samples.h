#ifndef PAWL_WORKER_DATA_SAMPLES_H_
#define PAWL_WORKER_DATA_SAMPLES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "common/status.h"
#include "worker/data/idx.h"

namespace pawl {

// Some samples as a model takes them.
struct Batch {
  std::vector<float> features;  // (samples, width)
  std::vector<int32_t> labels;  // (samples)
};

// Labelled samples in memory.
class Samples {
 public:
  // There is one label for each sample.
  Samples(IdxArray features, std::vector<int32_t> labels)
      : features_(std::move(features)), labels_(std::move(labels)) {}

  uint64_t size() const { return labels_.size(); }
  int64_t width() const { return static_cast<int64_t>(features_.values_per_sample()); }

  // Replaces the contents of `batch`, and reuses its memory. Fails on an index out of range.
  Status Gather(std::span<const int64_t> indices, Batch& batch) const;

 private:
  IdxArray features_;
  std::vector<int32_t> labels_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_SAMPLES_H_
