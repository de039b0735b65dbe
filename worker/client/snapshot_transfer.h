#ifndef PAWL_WORKER_CLIENT_SNAPSHOT_TRANSFER_H_
#define PAWL_WORKER_CLIENT_SNAPSHOT_TRANSFER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "common/model/snapshot.h"
#include "common/protocol/message.h"

namespace pawl {

// Takes a snapshot to the shards or from them, one request to a shard at a time.
class SnapshotTransfer {
 public:
  // `layout` outlives it. With a snapshot to give it is an upload, and otherwise a download.
  SnapshotTransfer(const Layout& layout, uint64_t id, std::optional<Snapshot> upload);

  // With no generation or number. Nothing once the shard is through.
  std::optional<Message> NextRequest(uint32_t shard) const;
  // For the reply to that request. Returns false if it does not fit.
  bool Take(uint32_t shard, const Message& reply);

  // Whether a later snapshot has taken this one's place.
  bool gone() const { return gone_; }
  // A download's, once every shard is through.
  Snapshot TakeSnapshot() { return *std::move(snapshot_); }

 private:
  // Empty past the shard's last.
  Buffer Piece(uint32_t shard, uint64_t position) const;

  const Layout& layout_;
  const uint64_t id_;
  const bool upload_;
  std::optional<Snapshot> snapshot_;  // A download learns its size from the first reply.
  std::vector<uint32_t> positions_;   // By shard: its first piece that is not through.
  bool gone_ = false;
};

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_SNAPSHOT_TRANSFER_H_
