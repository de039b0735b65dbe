#include "worker/client/frozen_transfer.h"

#include <algorithm>

#include "common/base/limits.h"

namespace pawl {

FrozenTransfer::FrozenTransfer(proto::Generation generation, const Layout& layout,
                               FrozenTensors& tensors)
    : generation_(std::move(generation)),
      layout_(layout),
      tensors_(tensors),
      version_(tensors.version()),
      positions_(layout.shards()) {}

void FrozenTransfer::Begin(Direction direction) {
  // After a push too: the run may have taken model.init_from's bytes in place of this worker's.
  if (direction == Direction::kPush || direction_ == Direction::kPush ||
      version_ != tensors_.version()) {
    std::ranges::fill(positions_, 0);
  }
  direction_ = direction;
  version_ = tensors_.version();
}

Result<std::optional<Message>> FrozenTransfer::NextRequest(uint32_t shard) {
  const uint32_t first = positions_[shard];
  const size_t parcels = layout_.ParcelsOf(shard).size();
  if (first == parcels) return std::optional<Message>();
  Message message;
  proto::FrozenRequest& request = *message.header.mutable_frozen_request();
  *request.mutable_generation() = generation_;
  request.set_number(++requests_);
  request.set_position(first);
  if (direction_ == Direction::kPush) {
    const Parcel& parcel = At(shard, first);
    message.payload = Buffer::Allocate(parcel.size);
    for (const Chunk& chunk : layout_.ChunksOf(parcel)) {
      PAWL_RETURN_IF_ERROR(
          tensors_.Read(chunk, chunk.In(parcel, message.payload.mutable_values())));
    }
    return std::optional(std::move(message));
  }
  for (uint32_t i = first; i < std::min<size_t>(parcels, first + kMaxParcelsCompared); ++i) {
    std::string& hashes = *request.add_hashes();
    for (const Chunk& chunk : layout_.ChunksOf(At(shard, i))) hashes += tensors_.HashOf(chunk);
  }
  return std::optional(std::move(message));
}

Result<bool> FrozenTransfer::Take(uint32_t shard, const proto::FrozenRequest& request,
                                  const Message& reply) {
  const proto::FrozenReply& header = reply.header.frozen_reply();
  if (!SameGeneration(header.generation(), generation_) || header.number() != request.number()) {
    return false;
  }
  const uint32_t end = request.position() + std::max(request.hashes_size(), 1);
  if (reply.payload.empty()) {
    positions_[shard] = end;
    return true;
  }
  if (header.position() < request.position() || header.position() >= end) return false;
  const Parcel& parcel = At(shard, header.position());
  if (reply.payload.size() != parcel.size) return false;
  for (const Chunk& chunk : layout_.ChunksOf(parcel)) {
    PAWL_RETURN_IF_ERROR(tensors_.Replace(chunk, chunk.In(parcel, reply.payload.values())));
  }
  positions_[shard] = header.position() + 1;
  return true;
}

}  // namespace pawl
