#ifndef PAWL_WORKER_CLIENT_FROZEN_TRANSFER_H_
#define PAWL_WORKER_CLIENT_FROZEN_TRANSFER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "common/model/layout.h"
#include "common/protocol/message.h"
#include "worker/client/frozen_tensors.h"

namespace pawl {

// Takes one generation's shards through their frozen parcels, one request to a shard at a time:
// to give a new run this worker's bytes, or to give this worker the run's wherever they differ.
class FrozenTransfer {
 public:
  enum class Direction { kPull, kPush };

  // `layout` and `tensors` outlive it.
  FrozenTransfer(proto::Generation generation, const Layout& layout, FrozenTensors& tensors);

  // A pull goes on from where the last one came to, unless the program has changed a tensor since.
  void Begin(Direction direction);
  // Nothing once the shard is through.
  Result<std::optional<Message>> NextRequest(uint32_t shard);
  // Returns whether `reply` answers `request`, which is the latest for that shard.
  Result<bool> Take(uint32_t shard, const proto::FrozenRequest& request, const Message& reply);

 private:
  const Parcel& At(uint32_t shard, uint32_t position) const {
    return layout_.parcels()[layout_.ParcelsOf(shard)[position]];
  }

  const proto::Generation generation_;
  const Layout& layout_;
  FrozenTensors& tensors_;
  Direction direction_ = Direction::kPull;
  uint64_t version_;                 // Of the tensors, when the positions were last set back.
  std::vector<uint32_t> positions_;  // By shard: the first of its parcels that is not through.
  uint64_t requests_ = 0;
};

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_FROZEN_TRANSFER_H_
