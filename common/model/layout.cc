#include "common/model/layout.h"

#include <algorithm>

#include "common/model/model_spec.h"

namespace pawl {

Layout::Layout(const proto::ModelSpec& model, uint32_t shards, uint64_t parcel_elements,
               proto::TensorSpec::Form form)
    : parcels_by_shard_(shards) {
  for (const proto::TensorSpec& spec : model.tensors()) {
    const uint64_t size = spec.form() == form ? ElementCount(spec) : 0;
    const auto tensor = static_cast<uint32_t>(tensors_.size());
    tensors_.push_back({elements_, size});
    for (uint64_t done = 0; done < size; done += kChunkElements) {
      chunks_.push_back({{elements_ + done, std::min(kChunkElements, size - done)},
                         tensor,
                         done / kChunkElements});
    }
    elements_ += size;
    first_chunks_.push_back(chunks_.size());
  }

  // A chunk joins the equal stripe that holds its middle, and each stripe goes to the shard that
  // has the least so far.
  const uint64_t round = shards * parcel_elements;
  const uint64_t stripes = shards * ((elements_ + round - 1) / round);
  uint64_t previous_stripe = stripes;
  std::vector<uint64_t> loads(shards);
  for (uint32_t index = 0; index < chunks_.size(); ++index) {
    Chunk& chunk = chunks_[index];
    const uint64_t stripe = (chunk.offset + chunk.size / 2) * stripes / elements_;
    if (stripe != previous_stripe) {
      const auto shard = static_cast<uint32_t>(std::ranges::min_element(loads) - loads.begin());
      std::vector<uint32_t>& owned = parcels_by_shard_[shard];
      parcels_.push_back({{chunk.offset, 0}, shard, static_cast<uint32_t>(owned.size()), index, 0});
      owned.push_back(static_cast<uint32_t>(parcels_.size() - 1));
      previous_stripe = stripe;
    }
    chunk.parcel = static_cast<uint32_t>(parcels_.size() - 1);
    parcels_.back().size += chunk.size;
    ++parcels_.back().chunks;
    loads[parcels_.back().shard] += chunk.size;
  }
}

std::vector<Extent> Layout::ExtentsOf(uint32_t shard) const {
  std::vector<Extent> extents;
  for (const uint32_t index : ParcelsOf(shard)) {
    const Parcel& parcel = parcels_[index];
    if (extents.empty() || extents.back().offset + extents.back().size != parcel.offset) {
      extents.push_back({parcel.offset, 0});
    }
    extents.back().size += parcel.size;
  }
  return extents;
}

}  // namespace pawl
