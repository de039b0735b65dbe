#include "worker/client/row_link.h"

#include "common/model/rows.h"

namespace pawl {

void RowLink::BeginLookup(Message lookup) {
  rows_ = {};
  lookup_.reset();
  if (lookup.payload.empty()) return;
  if (!sharing_group_.empty()) lookup.header.mutable_lookup()->set_sharing_group(sharing_group_);
  lookup_ = std::move(lookup);
}

RowLink::Reply RowLink::Take(const Message& reply) {
  const proto::Rows& header = reply.header.rows();
  if (!lookup_ || header.number() != lookup_->header.lookup().number()) return Reply::kIgnored;
  proto::Lookup& lookup = *lookup_->header.mutable_lookup();
  Buffer payload = reply.payload;
  if (header.has_shared()) {
    if (!lookup.has_sharing_group()) return Reply::kIgnored;
    Result<std::optional<Buffer>> copy = answers_.Copy(header.shared());
    if (!copy.ok()) StopSharing(copy.status());
    if (!copy.ok() || !*copy) {
      lookup.clear_sharing_group();
      return Reply::kAskAgain;
    }
    shard_shares_ = !sharing_group_.empty();
    payload = **std::move(copy);
  }
  const size_t values = *plan_->ValuesWanted(lookup, lookup_->payload.size() / kFloatsOf<int64_t>);
  if (payload.size() != plan_->RowFloats(values)) return Reply::kIgnored;
  rows_ = plan_->NarrowsRows() ? Buffer::Allocate(values) : payload;
  if (plan_->NarrowsRows()) UnpackBf16(payload.values(), rows_.mutable_values());
  lookup_.reset();
  return Reply::kTaken;
}

Buffer RowLink::Allocate(size_t size) {
  shared_push_ = {};
  if (!shard_shares_) return Buffer::Allocate(size);
  Result<Buffer> room = pushes_.Begin(size);
  if (room.ok()) return shared_push_ = *std::move(room);
  StopSharing(room.status());
  return Buffer::Allocate(size);
}

void RowLink::Seal(Message& push) {
  if (push.payload.empty() || shared_push_.empty()) return;
  *push.header.mutable_push()->mutable_shared_rows() = pushes_.End();
  push.payload = {};
}

bool RowLink::Unshare(Message& push) {
  if (!push.header.push().has_shared_rows()) return false;
  StopSharing({});
  push.header.mutable_push()->clear_shared_rows();
  push.payload = shared_push_;  // Nothing writes there any more.
  return true;
}

void RowLink::StopSharing(Status cause) {
  sharing_group_.clear();
  shard_shares_ = false;
  fallback_ = std::move(cause);
}

}  // namespace pawl
