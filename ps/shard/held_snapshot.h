#ifndef PAWL_PS_SHARD_HELD_SNAPSHOT_H_
#define PAWL_PS_SHARD_HELD_SNAPSHOT_H_

#include <cstdint>
#include <map>
#include <vector>

#include "common/model/snapshot.h"
#include "common/protocol/machine.h"
#include "ps/checkpoint/shard_io/shard_state.h"

namespace pawl {

// One shard's part of the replicas' latest snapshot. It takes the pieces from one replica, for a
// save, and hands them to those that have to start again.
class HeldSnapshot {
 public:
  // The pieces are in `state`. What the references name outlives it.
  HeldSnapshot(Outbox& outbox, const Layout& layout, uint32_t shard, ShardState& state)
      : outbox_(outbox), layout_(layout), shard_(shard), state_(state) {}

  // From now on it has, or is getting, the snapshot with this id.
  void Expect(uint64_t snapshot);
  // Answers it, now or once the snapshot is expected. Returns false if it does not fit the model.
  bool OnRequest(Peer worker, Message message);
  void Forget(Peer worker) { early_.erase(worker); }

 private:
  uint64_t parcels() const { return layout_.ParcelsOf(shard_).size(); }
  bool Fits(const proto::SnapshotRequest& request, const Buffer& payload) const;
  void Answer(Peer worker, Message message);
  // Null past the last. A shard that has none is still asked for the first.
  Buffer* Piece(uint64_t position);

  Outbox& outbox_;
  const Layout& layout_;
  const uint32_t shard_;
  ShardState& state_;
  uint64_t id_ = 0;
  std::map<Peer, Message> early_;  // They overtook the coordinator's order.
};

}  // namespace pawl

#endif  // PAWL_PS_SHARD_HELD_SNAPSHOT_H_
