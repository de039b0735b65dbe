#ifndef PAWL_COMMON_MODEL_SNAPSHOT_H_
#define PAWL_COMMON_MODEL_SNAPSHOT_H_

#include <algorithm>
#include <cstdint>
#include <optional>

#include "common/base/buffer.h"
#include "common/model/layout.h"

namespace pawl {

// Part of the checkpoint format.
inline constexpr uint64_t kStateBlockElements = 1 << 18;

// Where the bytes of a replica's state live. They lie four to a float, with zeros after the last,
// and are cut into blocks that the shards take in turn.
struct StateBlocks {
  uint64_t elements() const { return (bytes + sizeof(float) - 1) / sizeof(float); }
  uint64_t count() const { return (elements() + kStateBlockElements - 1) / kStateBlockElements; }
  Extent ExtentOf(uint64_t block) const {
    const uint64_t offset = block * kStateBlockElements;
    return {offset, std::min(kStateBlockElements, elements() - offset)};
  }

  uint64_t CountOf(uint32_t shard) const { return (count() + shards - 1 - shard) / shards; }
  // The block that is number `position` among the shard's.
  uint64_t At(uint32_t shard, uint64_t position) const { return position * shards + shard; }

  uint64_t bytes = 0;
  uint32_t shards = 1;
};

// A copy of a replica. It travels in pieces: a shard's are its parcels of the weights, and then its
// blocks of the state.
struct Snapshot {
  // Uninitialised, but for the zeros after the state.
  static Snapshot Allocate(uint64_t elements, uint64_t state_bytes) {
    Snapshot snapshot = {Buffer::Allocate(elements),
                         Buffer::Allocate(StateBlocks{state_bytes}.elements()), state_bytes};
    if (state_bytes > 0) snapshot.state.mutable_values().back() = 0;
    return snapshot;
  }

  // The same memory, which must be all zeros, for a smaller state. Nothing for a larger one.
  std::optional<Snapshot> CutTo(uint64_t bytes) const {
    if (bytes > state_bytes) return std::nullopt;
    return Snapshot{weights, state.Part(0, StateBlocks{bytes}.elements()), bytes};
  }

  Buffer weights;            // Laid out as Plan::layout.
  Buffer state;              // Whatever else the program's update needs. Only the program reads it.
  uint64_t state_bytes = 0;  // 0 in a new run, whose first replica keeps the state that it has.
};

}  // namespace pawl

#endif  // PAWL_COMMON_MODEL_SNAPSHOT_H_
