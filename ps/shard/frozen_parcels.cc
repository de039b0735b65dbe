#include "ps/shard/frozen_parcels.h"

#include <algorithm>

#include "common/base/bytes.h"
#include "common/base/hash.h"
#include "common/base/limits.h"

namespace pawl {

FrozenParcels::FrozenParcels(const Layout& layout, uint32_t shard, InitialState& start)
    : layout_(layout),
      shard_(shard),
      parcels_(std::exchange(start.state.frozen, {})),
      lost_(std::exchange(start.state.lost, {})),
      given_(start.given),
      hashes_(parcels_.size()) {
  std::ranges::sort(lost_, {}, &LostChunk::chunk);
  for (const LostChunk& lost : lost_) {
    awaited_.insert(layout.parcels()[layout.chunks()[lost.chunk].parcel].position);
  }
  for (uint32_t i = 0; !given_.empty() && i < parcels_.size(); ++i) awaited_.insert(i);
}

bool FrozenParcels::Fits(const proto::FrozenRequest& request, const Buffer& payload) const {
  if (request.position() >= parcels_.size()) return false;
  if (request.hashes().empty()) return payload.size() == At(request.position()).size;
  const size_t most = std::min<size_t>(kMaxParcelsCompared, parcels_.size() - request.position());
  return payload.empty() && static_cast<size_t>(request.hashes_size()) <= most;
}

Status FrozenParcels::Take(const proto::FrozenRequest& request, const Buffer& payload) {
  const uint32_t position = request.position();
  if (!awaited_.contains(position)) return {};
  const Parcel& parcel = At(position);
  ParcelState& state = parcels_[position];
  if (!given_.empty()) TakeInitialParcel(layout_, parcel, given_, payload.values(), state);
  for (auto lost = std::ranges::lower_bound(lost_, parcel.first_chunk, {}, &LostChunk::chunk);
       lost != lost_.end() && lost->chunk < parcel.first_chunk + parcel.chunks; ++lost) {
    const Chunk& chunk = layout_.chunks()[lost->chunk];
    const std::span<const float> values = chunk.In(parcel, payload.values());
    if (Hash(BytesOf(values)) != lost->hash) {
      return Status::Damaged(lost->damage.message() + ", and a worker's own copy is another");
    }
    std::ranges::copy(values, chunk.In(parcel, state.weights.mutable_values()).begin());
  }
  awaited_.erase(position);
  return {};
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
