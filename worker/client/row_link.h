#ifndef PAWL_WORKER_CLIENT_ROW_LINK_H_
#define PAWL_WORKER_CLIENT_ROW_LINK_H_

#include <optional>
#include <string>
#include <utility>

#include "common/model/plan.h"
#include "common/protocol/message.h"
#include "common/transport/shared_payload.h"

namespace pawl {

// The rows on their way between a worker and one shard. They go through shared memory if the two
// have any, until that fails.
class RowLink {
 public:
  // `plan` outlives it. With an empty `sharing_group` it uses TCP.
  RowLink(const Plan& plan, std::string sharing_group)
      : plan_(&plan), sharing_group_(std::move(sharing_group)) {}

  // Takes the place of any earlier lookup. One with no ids needs no answer.
  void BeginLookup(Message lookup);
  // To be sent, and sent again, until it is answered.
  const std::optional<Message>& lookup() const { return lookup_; }
  enum class Reply { kIgnored, kTaken, kAskAgain };
  Reply Take(const Message& reply);
  // In f32, once the lookup is answered.
  Buffer TakeRows() { return std::exchange(rows_, {}); }

  // Memory for the rows of the next push, which are then given to Seal.
  Buffer Allocate(size_t size);
  void Seal(Message& push);
  // Makes the latest push one for TCP. Returns false if it is that already.
  bool Unshare(Message& push);

  bool shares() const { return shard_shares_; }
  // Why shared memory has been given up, if that was this side's doing.
  const Status& fallback() const { return fallback_; }

 private:
  void StopSharing(Status cause);

  const Plan* plan_;
  std::string sharing_group_;
  bool shard_shares_ = false;  // It has answered through shared memory.
  Status fallback_;
  std::optional<Message> lookup_;
  Buffer rows_;
  PayloadReader answers_;
  PayloadWriter pushes_;
  Buffer shared_push_;  // The payload of the latest push, if it is shared.
};

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_ROW_LINK_H_
