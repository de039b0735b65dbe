#include "worker/data/samples.h"

namespace pawl {

Status Samples::Gather(std::span<const int64_t> indices, Batch& batch) const {
  for (const int64_t index : indices) {
    if (static_cast<uint64_t>(index) >= size()) {
      return Status::BadInput(
          fmt::format("the run asks for sample {}, and this worker's data has {}", index, size()));
    }
  }
  constexpr size_t kPrefetchAhead = 2;
  batch.features.resize(indices.size() * width());
  batch.labels.resize(indices.size());
  for (size_t i = 0; i < indices.size(); ++i) {
    if (i + kPrefetchAhead < indices.size()) features_.Prefetch(indices[i + kPrefetchAhead]);
    features_.DecodeSample(indices[i], &batch.features[i * width()]);
    batch.labels[i] = labels_[indices[i]];
  }
  return {};
}

}  // namespace pawl
