#ifndef PAWL_PS_SHARD_FEED_LINK_H_
#define PAWL_PS_SHARD_FEED_LINK_H_

#include <cstdint>
#include <map>
#include <optional>

#include "common/protocol/machine.h"

namespace pawl {

// A twin's end of the feed. It gives each piece once and in order, and asks again for what a broken
// connection has lost.
class FeedLink {
 public:
  // What the references name outlives it. `request` has the generation, and whether to copy.
  FeedLink(Time now, Outbox& outbox, const Timing& timing, Outbox::Dial shard,
           proto::FeedRequest request);
  FeedLink(const FeedLink&) = delete;
  ~FeedLink() { outbox_.network.emplace_back(Outbox::Dial{shard_.link, {}}); }

  void Receive(Time now, Incoming incoming);
  void Tick(Time now);
  std::optional<Message> Next();
  // Rises with each piece, and while one is long on its way.
  uint64_t progress() const { return next_ + crawled_; }

 private:
  void Dial(Time now);
  proto::FeedRequest& Ask();

  Outbox& outbox_;
  const Timing& timing_;
  const Outbox::Dial shard_;
  const proto::FeedRequest request_;

  std::map<uint64_t, Message> arrived_;
  uint64_t next_ = 0;
  uint64_t acknowledged_ = 0;
  uint64_t pings_ = 0;
  uint64_t asked_again_after_ = 0;  // Echoes up to this ping left before the pieces did.
  uint64_t crawled_ = 0;
  Time heard_;     // Any sign of life.
  Time answered_;  // A whole message.
  Time next_ping_;
};

}  // namespace pawl

#endif  // PAWL_PS_SHARD_FEED_LINK_H_
