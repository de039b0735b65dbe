#include "worker/client/snapshot_transfer.h"

#include <algorithm>

#include "common/base/limits.h"

namespace pawl {

SnapshotTransfer::SnapshotTransfer(const Layout& layout, uint64_t id,
                                   std::optional<Snapshot> upload)
    : layout_(layout),
      id_(id),
      upload_(upload.has_value()),
      snapshot_(std::move(upload)),
      positions_(layout.shards()) {}

std::optional<Message> SnapshotTransfer::NextRequest(uint32_t shard) const {
  const uint32_t position = positions_[shard];
  if (gone_ || (position > 0 && Piece(shard, position).empty())) return std::nullopt;
  Message message;
  proto::SnapshotRequest& request = *message.header.mutable_snapshot_request();
  request.set_snapshot(id_);
  request.set_position(position);
  if (upload_) {
    request.set_state_bytes(snapshot_->state_bytes);
    message.payload = Piece(shard, position);
  }
  return message;
}

bool SnapshotTransfer::Take(uint32_t shard, const Message& reply) {
  const proto::SnapshotReply& header = reply.header.snapshot_reply();
  gone_ = gone_ || header.gone();
  if (gone_) return true;
  if (header.state_bytes() > kMaxStateBytes) return false;
  if (!snapshot_) snapshot_ = Snapshot::Allocate(layout_.elements(), header.state_bytes());
  Buffer piece = upload_ ? Buffer() : Piece(shard, positions_[shard]);
  if (header.state_bytes() != snapshot_->state_bytes || reply.payload.size() != piece.size())
    return false;
  std::ranges::copy(reply.payload.values(), piece.mutable_values().begin());
  ++positions_[shard];
  return true;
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
