#include "worker/client/snapshot_transfer.h"

#include <algorithm>

#include "common/base/limits.h"

namespace pawl {

SnapshotTransfer::SnapshotTransfer(const Layout& layout, uint64_t number, uint64_t id,
                                   std::optional<Snapshot> upload)
    : layout_(layout),
      number_(number),
      id_(id),
      upload_(upload.has_value()),
      snapshot_(std::move(upload)),
      shards_(layout.shards()) {}

std::optional<Message> SnapshotTransfer::NextRequest(uint32_t shard) {
  Progress& progress = shards_[shard];
  const auto position = progress.unanswered.lower_bound(progress.next);
  if (gone_ || position == progress.unanswered.end()) return std::nullopt;
  progress.next = *position + 1;
  Message message;
  proto::SnapshotRequest& request = *message.header.mutable_snapshot_request();
  request.set_number(number_);
  request.set_snapshot(id_);
  request.set_position(*position);
  if (upload_) {
    request.set_state_bytes(snapshot_->state_bytes);
    message.payload = Piece(shard, *position);
  }
  return message;
}

bool SnapshotTransfer::Take(uint32_t shard, const Message& reply) {
  const proto::SnapshotReply& header = reply.header.snapshot_reply();
  Progress& progress = shards_[shard];
  if (header.number() != number_ || !progress.unanswered.contains(header.position())) return false;
  gone_ = gone_ || header.gone();
  if (gone_ || header.state_bytes() > kMaxStateBytes) return false;
  if (!snapshot_) snapshot_ = Snapshot::Allocate(layout_.elements(), header.state_bytes());
  Buffer piece = upload_ ? Buffer() : Piece(shard, header.position());
  if (header.state_bytes() != snapshot_->state_bytes || reply.payload.size() != piece.size())
    return false;
  std::ranges::copy(reply.payload.values(), piece.mutable_values().begin());
  progress.unanswered.erase(header.position());
  while (progress.unanswered.size() < Window(shard) && !Piece(shard, progress.end).empty())
    progress.unanswered.insert(progress.end++);
  return true;
}

bool SnapshotTransfer::IsThrough(uint32_t shard) const { return shards_[shard].unanswered.empty(); }

bool SnapshotTransfer::through() const {
  return std::ranges::all_of(shards_, [](const Progress& one) { return one.unanswered.empty(); });
}

// An upload goes on while the program computes. A push may have to queue behind it, so no more is
// on its way than one push has. A download pins its pieces on the shard, as a pull does.
size_t SnapshotTransfer::Window(uint32_t shard) const {
  constexpr size_t kLeast = 8;
  return upload_ ? std::max(kLeast, layout_.ParcelsOf(shard).size()) : kLeast;
}

Buffer SnapshotTransfer::Piece(uint32_t shard, uint64_t position) const {
  const std::vector<uint32_t>& parcels = layout_.ParcelsOf(shard);
  if (position < parcels.size()) {
    const Parcel& parcel = layout_.parcels()[parcels[position]];
    return snapshot_->weights.Part(parcel.offset, parcel.size);
  }
  position -= parcels.size();
  const StateBlocks blocks = {snapshot_->state_bytes, layout_.shards()};
  if (position >= blocks.CountOf(shard)) return {};
  const Extent block = blocks.ExtentOf(blocks.At(shard, position));
  return snapshot_->state.Part(block.offset, block.size);
}

}  // namespace pawl
