#ifndef PAWL_PS_CHECKPOINT_SHARD_IO_SHARD_STATE_H_
#define PAWL_PS_CHECKPOINT_SHARD_IO_SHARD_STATE_H_

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "common/base/buffer.h"
#include "common/model/plan.h"
#include "common/os/slab.h"

namespace pawl {

struct ParcelState {
  Buffer weights;
  // The first Plan::SlotsOf(parcel) are as long as the weights; the rest are empty. A chunk whose
  // tensor has fewer slots leaves its part of the others unused.
  std::array<Buffer, kMaxSlots> slots;
  std::vector<uint64_t> updates;  // By chunk.
};

// For the weights and the slots of each of the shard's parcels, in order.
Slab SlabForParcels(const Plan& plan, const Layout& layout, uint32_t shard);
// Zeros, from that slab.
ParcelState TakeParcel(const Plan& plan, const Layout& layout, const Parcel& parcel, Slab& slab);

// A frozen chunk that was damaged on the disk. Every checkpoint shares it, but a worker may have
// it.
struct LostChunk {
  uint32_t chunk = 0;  // In Plan::frozen_layout.
  std::string hash;
  Status damage;
};

// All that a shard keeps between steps. A copy is a snapshot: it pins the buffers.
struct ShardState {
  uint64_t step = 0;
  std::vector<ParcelState> parcels;  // In the order of Layout::ParcelsOf.
  std::vector<ParcelState> frozen;   // The same for Plan::frozen_layout. They have no slots.
  std::vector<LostChunk> lost;       // At the load. They stay listed once a worker has given them.
  // With replicas, `parcels` and these are their latest snapshot, which may be of an earlier step.
  uint64_t state_bytes = 0;
  std::vector<Buffer> state_blocks;
};

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_SHARD_IO_SHARD_STATE_H_
