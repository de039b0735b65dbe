#include "ps/shard/frozen_parcels.h"

#include "common/bytes.h"
#include "common/hash.h"
#include "common/limits.h"
#include "ps/checkpoint/shard_io.h"

namespace pawl {

FrozenParcels::FrozenParcels(const Layout& layout, uint32_t shard, std::vector<ParcelState> parcels,
                             std::vector<bool> given)
    : layout_(layout),
      shard_(shard),
      parcels_(std::move(parcels)),
      given_(std::move(given)),
      awaited_(parcels_.size(), !given_.empty()),
      awaited_count_(given_.empty() ? 0 : parcels_.size()),
      hashes_(parcels_.size()) {}

bool FrozenParcels::Fits(const proto::FrozenRequest& request, const Buffer& payload) const {
  if (request.position() >= parcels_.size()) return false;
  if (request.hashes().empty()) return payload.size() == At(request.position()).size;
  const size_t most = std::min<size_t>(kMaxParcelsCompared, parcels_.size() - request.position());
  return payload.empty() && static_cast<size_t>(request.hashes_size()) <= most;
}

void FrozenParcels::Take(const proto::FrozenRequest& request, const Buffer& payload) {
  const uint32_t position = request.position();
  if (!awaited_[position]) return;
  awaited_[position] = false;
  --awaited_count_;
  TakeInitialParcel(layout_, At(position), given_, payload.values(), parcels_[position]);
}

std::optional<uint32_t> FrozenParcels::FirstDifferent(const proto::FrozenRequest& request) {
  for (int i = 0; i < request.hashes_size(); ++i) {
    const uint32_t position = request.position() + i;
    if (request.hashes(i) != HashesAt(position)) return position;
  }
  return std::nullopt;
}

const std::string& FrozenParcels::HashesAt(uint32_t position) {
  std::string& hashes = hashes_[position];
  if (!hashes.empty()) return hashes;
  const Parcel& parcel = At(position);
  for (const Chunk& chunk : layout_.ChunksOf(parcel)) {
    hashes += Hash(BytesOf(chunk.In(parcel, parcels_[position].weights.values())));
  }
  return hashes;
}

}  // namespace pawl
