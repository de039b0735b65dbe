#ifndef PAWL_PS_SHARD_FROZEN_PARCELS_H_
#define PAWL_PS_SHARD_FROZEN_PARCELS_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/model/layout.h"
#include "common/protocol/message.h"
#include "ps/checkpoint/shard_io/shard_io.h"

namespace pawl {

// One shard's part of the frozen tensors that are kept as bytes. It takes them from a new run's
// first worker, and hands them to any worker whose own differ. A worker also makes up for chunks
// that were lost on the disk.
class FrozenParcels {
 public:
  // `layout` outlives it. It takes the frozen parcels and the lost chunks out of `start`.
  FrozenParcels(const Layout& layout, uint32_t shard, InitialState& start);

  bool complete() const { return awaited_.empty(); }
  const std::vector<ParcelState>& parcels() const { return parcels_; }
  const std::vector<LostChunk>& lost() const { return lost_; }

  // Whether the request names parcels of this shard, and its payload fits.
  bool Fits(const proto::FrozenRequest& request, const Buffer& payload) const;
  // For a request that fits, and has a payload. kDamaged if that lacks a lost chunk.
  Status Take(const proto::FrozenRequest& request, const Buffer& payload);
  // For one that fits and has hashes, once the parcels are complete.
  std::optional<uint32_t> FirstDifferent(const proto::FrozenRequest& request);

 private:
  const Parcel& At(uint32_t position) const {
    return layout_.parcels()[layout_.ParcelsOf(shard_)[position]];
  }
  const std::string& HashesAt(uint32_t position);

  const Layout& layout_;
  uint32_t shard_;
  std::vector<ParcelState> parcels_;
  std::vector<LostChunk> lost_;      // By ascending chunk.
  std::vector<bool> given_;          // As in InitialState.
  std::set<uint32_t> awaited_;       // Positions.
  std::vector<std::string> hashes_;  // Each is empty until it is first needed.
};

}  // namespace pawl

#endif  // PAWL_PS_SHARD_FROZEN_PARCELS_H_
