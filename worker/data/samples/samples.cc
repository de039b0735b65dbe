#include "worker/data/samples/samples.h"

namespace pawl {

void Batch::Clear() {
  features.clear();
  labels.clear();
  targets.clear();
  weights.clear();
  groups.clear();
  fields.clear();
  starts.assign(1, 0);
  ids.clear();
  values.clear();
}

Status Samples::Gather(std::span<const int64_t> indices, Batch& batch) {
  const uint64_t count = size();
  for (const int64_t index : indices) {
    if (static_cast<uint64_t>(index) >= count) {
      return Status::BadInput(
          fmt::format("the run asks for sample {}, and this worker's data has {}", index, count));
    }
  }
  return Fetch(indices, batch);
}

}  // namespace pawl
