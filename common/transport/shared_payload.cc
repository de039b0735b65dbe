#include "common/transport/shared_payload.h"

namespace pawl {

Result<Buffer> PayloadWriter::Begin(size_t size) {
  if (!segment_ || segment_->values().size() < size) {
    // With room to spare, since the sizes vary from step to step.
    const Extent all = {0, size + size / 4 + 512};
    segment_.reset();
    PAWL_ASSIGN_OR_RETURN(segment_, StampedSegment::Create(all.size, {all}));
  }
  size_ = size;
  return segment_->BeginWriting().Part(0, size);
}

proto::SharedPayload PayloadWriter::End() {
  segment_->EndWriting(++stamp_);
  proto::SharedPayload payload;
  *payload.mutable_segment() = segment_->name();
  payload.set_capacity(segment_->values().size());
  payload.set_size(size_);
  payload.set_stamp(stamp_);
  return payload;
}

Result<std::optional<Buffer>> PayloadReader::Copy(const proto::SharedPayload& payload) {
  if (!segment_ || segment_->name().token() != payload.segment().token()) {
    segment_.reset();
    if (payload.capacity() > UINT32_MAX) return Status::Failed("a shared payload is too large");
    PAWL_ASSIGN_OR_RETURN(segment_, StampedSegment::Open(payload.segment(), payload.capacity()));
  }
  if (payload.size() > segment_->values().size())
    return Status::Failed("a shared payload does not fit its segment");
  // Stamps only rise, and the message was sent after this one was set. So one look is enough.
  Buffer copy = Buffer::CopyOf(segment_->values().first(payload.size()));
  return segment_->Has(payload.stamp()) ? std::optional(std::move(copy)) : std::nullopt;
}

}  // namespace pawl
