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
  std::vector<int32_t> labels;  // (samples): classes. Zeros in a regression.
  // Each of these three is empty unless the job asks for it.
  std::vector<float> targets;   // (samples), with model.loss = "mse".
  std::vector<float> weights;   // (samples), with data.weight. Finite, and not negative.
  std::vector<int64_t> groups;  // (samples), with data.group: an id for each distinct value.
  // Of all formats but idx. Sample i has the entries from starts[i] up to starts[i + 1].
  std::vector<int64_t> starts = {0};
  std::vector<int64_t> ids;   // (entries)
  std::vector<float> values;  // (entries). Each of a list's n ids has 1 / n.
  // (entries), with data.lists, and otherwise empty. An entry's column, counted through
  // data.categorical and then data.lists. They ascend within a sample, and an empty list has none.
  std::vector<int32_t> fields;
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
