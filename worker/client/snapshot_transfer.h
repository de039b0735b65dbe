#ifndef PAWL_WORKER_CLIENT_SNAPSHOT_TRANSFER_H_
#define PAWL_WORKER_CLIENT_SNAPSHOT_TRANSFER_H_

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "common/model/snapshot.h"
#include "common/protocol/message.h"

namespace pawl {

// Takes a snapshot to the shards or from them, with several pieces on their way at once.
class SnapshotTransfer {
 public:
  // `layout` outlives it. With a snapshot to give it is an upload, and otherwise a download.
  // `number` rises with each of the worker's transfers.
  SnapshotTransfer(const Layout& layout, uint64_t number, uint64_t id,
                   std::optional<Snapshot> upload);

  // With no generation. Nothing while enough are on their way.
  std::optional<Message> NextRequest(uint32_t shard);
  // Returns false if the reply is not awaited, or does not fit.
  bool Take(uint32_t shard, const Message& reply);
  // What was on its way is asked again.
  void Rewind(uint32_t shard) { shards_[shard].next = 0; }

  bool IsThrough(uint32_t shard) const;
  bool through() const;
  // Whether a later snapshot has taken this one's place.
  bool gone() const { return gone_; }
  // A download's, once it is through.
  Snapshot TakeSnapshot() { return *std::move(snapshot_); }

 private:
  struct Progress {
    // The first piece goes alone. Its reply shows that the shard expects the snapshot.
    std::set<uint32_t> unanswered = {0};
    uint32_t end = 1;   // Of the pieces that have been in `unanswered`.
    uint32_t next = 0;  // Those before it have been asked.
  };

  size_t Window(uint32_t shard) const;
  // Empty past the shard's last.
  Buffer Piece(uint32_t shard, uint64_t position) const;

  const Layout& layout_;
  const uint64_t number_;
  const uint64_t id_;
  const bool upload_;
  std::optional<Snapshot> snapshot_;  // A download learns its size from the first reply.
  std::vector<Progress> shards_;
  bool gone_ = false;
};

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_SNAPSHOT_TRANSFER_H_
