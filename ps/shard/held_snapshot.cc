#include "ps/shard/held_snapshot.h"

#include "common/base/limits.h"

namespace pawl {

void HeldSnapshot::Expect(uint64_t snapshot) {
  if (snapshot <= id_) return;
  id_ = snapshot;
  for (auto& [worker, message] : std::exchange(early_, {})) OnRequest(worker, std::move(message));
}

bool HeldSnapshot::OnRequest(Peer worker, Message message) {
  const proto::SnapshotRequest& request = message.header.snapshot_request();
  if (!Fits(request, message.payload)) return false;
  if (request.snapshot() <= id_) {
    Answer(worker, std::move(message));
  } else if (early_.size() < kMaxWorkers) {
    Message& held = early_[worker];
    if (held.header.snapshot_request().number() <= request.number()) held = std::move(message);
  }
  return true;
}

bool HeldSnapshot::Fits(const proto::SnapshotRequest& request, const Buffer& payload) const {
  if (!request.has_state_bytes()) return payload.empty();
  if (request.snapshot() == 0 || request.state_bytes() > kMaxStateBytes) return false;
  const uint64_t position = request.position();
  if (position < parcels())
    return payload.size() == layout_.parcels()[layout_.ParcelsOf(shard_)[position]].size;
  const StateBlocks blocks = {request.state_bytes(), layout_.shards()};
  if (position - parcels() >= blocks.CountOf(shard_)) return payload.empty();
  return payload.size() == blocks.ExtentOf(blocks.At(shard_, position - parcels())).size;
}

void HeldSnapshot::Answer(Peer worker, Message message) {
  const proto::SnapshotRequest& request = message.header.snapshot_request();
  const bool gone = request.snapshot() != id_;
  const bool upload = request.has_state_bytes();
  if (upload && !gone && request.state_bytes() != state_.state_bytes) {
    state_.state_bytes = request.state_bytes();
    state_.state_blocks.assign(StateBlocks{state_.state_bytes, layout_.shards()}.CountOf(shard_),
                               {});
  }
  Buffer* piece = gone ? nullptr : Piece(request.position());
  if (upload && piece != nullptr) *piece = std::move(message.payload);
  proto::SnapshotReply& reply =
      *outbox_.SendTo(worker, upload || piece == nullptr ? Buffer() : *piece)
           .mutable_snapshot_reply();
  *reply.mutable_generation() = request.generation();
  reply.set_number(request.number());
  reply.set_state_bytes(state_.state_bytes);
  reply.set_gone(gone);
  reply.set_position(request.position());
}

Buffer* HeldSnapshot::Piece(uint64_t position) {
  if (position < parcels()) return &state_.parcels[position].weights;
  position -= parcels();
  return position < state_.state_blocks.size() ? &state_.state_blocks[position] : nullptr;
}

}  // namespace pawl
