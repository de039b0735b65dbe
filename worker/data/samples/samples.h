#ifndef PAWL_WORKER_DATA_SAMPLES_SAMPLES_H_
#define PAWL_WORKER_DATA_SAMPLES_SAMPLES_H_

#include <cstdint>
#include <span>
#include <vector>

#include "common/base/status.h"

namespace pawl {

inline constexpr int32_t kMaxClasses = 1 << 24;

// Some samples as a model takes them.
struct Batch {
  // Keeps the memory.
  void Clear();

  std::vector<float> features;  // (samples, width). NaN stands for a csv file's missing cell.
  std::vector<int32_t> labels;  // (samples)
  // Of csv and libsvm data. Sample i has the entries from starts[i] up to starts[i + 1].
  std::vector<int64_t> starts = {0};
  std::vector<int64_t> ids;   // (entries)
  std::vector<float> values;  // (entries)
};

// Labelled samples, by index.
class Samples {
 public:
  virtual ~Samples() = default;

  virtual uint64_t size() const = 0;
  virtual int64_t width() const = 0;

  // Replaces the contents of `batch`, and reuses its memory. Fails on an index out of range.
  Status Gather(std::span<const int64_t> indices, Batch& batch);

  // After Gather gave kDamaged, makes those samples again from their source, which may take long.
  virtual Status Repair() { return Status::Failed("the samples cannot be read again"); }

 private:
  virtual Status Fetch(std::span<const int64_t> indices, Batch& batch) = 0;
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_SAMPLES_SAMPLES_H_
