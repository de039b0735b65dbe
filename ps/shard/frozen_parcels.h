#ifndef PAWL_PS_SHARD_FROZEN_PARCELS_H_
#define PAWL_PS_SHARD_FROZEN_PARCELS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/layout.h"
#include "common/protocol/message.h"
#include "ps/checkpoint/shard_state.h"

namespace pawl {

// One shard's part of the frozen tensors that are kept as bytes. It takes them from a new run's
// first worker, and hands them to any worker whose own differ.
class FrozenParcels {
 public:
  // `layout` outlives it. With `given` empty the parcels are complete. Otherwise it says, by
  // tensor, which need not come from a worker.
  FrozenParcels(const Layout& layout, uint32_t shard, std::vector<ParcelState> parcels,
                std::vector<bool> given);

  bool complete() const { return awaited_count_ == 0; }
  const std::vector<ParcelState>& parcels() const { return parcels_; }

  // Whether the request names parcels of this shard, and its payload fits.
  bool Fits(const proto::FrozenRequest& request, const Buffer& payload) const;
  // These take requests that fit: one with a payload, and one with hashes once it is complete.
  void Take(const proto::FrozenRequest& request, const Buffer& payload);
  std::optional<uint32_t> FirstDifferent(const proto::FrozenRequest& request);

 private:
  const Parcel& At(uint32_t position) const {
    return layout_.parcels()[layout_.ParcelsOf(shard_)[position]];
  }
  const std::string& HashesAt(uint32_t position);

  const Layout& layout_;
  uint32_t shard_;
  std::vector<ParcelState> parcels_;
  std::vector<bool> given_;
  std::vector<bool> awaited_;
  size_t awaited_count_;
  std::vector<std::string> hashes_;  // Each is empty until it is first needed.
};

}  // namespace pawl

#endif  // PAWL_PS_SHARD_FROZEN_PARCELS_H_
