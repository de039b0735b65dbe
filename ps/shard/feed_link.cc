#include "ps/shard/feed_link.h"

#include <utility>

#include "ps/shard/feed.h"

namespace pawl {

FeedLink::FeedLink(Time now, Outbox& outbox, const Timing& timing, Outbox::Dial shard,
                   proto::FeedRequest request)
    : outbox_(outbox), timing_(timing), shard_(std::move(shard)), request_(std::move(request)) {
  Dial(now);
}

void FeedLink::Receive(Time now, Incoming incoming) {
  if (incoming.kind == Incoming::Kind::kReset) return Dial(now);
  heard_ = now;
  // Pings and echoes move bytes too, but a piece on a slow link holds the echoes up.
  if (incoming.kind == Incoming::Kind::kMoving && now - answered_ > timing_.grace) ++crawled_;
  const proto::FeedPiece& piece = incoming.message.header.feed_piece();
  if (!SameGeneration(piece.generation(), request_.generation())) return;
  answered_ = now;
  if (!piece.has_echo()) {
    const uint64_t number = piece.number();
    if (number - next_ < kFeedWindow) arrived_[number] = std::move(incoming.message);
  } else if (piece.number() > next_ && piece.echo() > asked_again_after_) {
    // A connection keeps its order, so what was sent before the echo is lost.
    asked_again_after_ = pings_;
    Ask().set_again(true);
  }
}

void FeedLink::Tick(Time now) {
  if (now - heard_ > timing_.redial_after) Dial(now);
  if (now < next_ping_) return;
  Ask().set_ping(++pings_);
  next_ping_ = now + timing_.beat;
}

std::optional<Message> FeedLink::Next() {
  auto piece = arrived_.extract(next_);
  if (!piece) return std::nullopt;
  if (++next_ - acknowledged_ >= kFeedWindow / 4) Ask();
  return std::move(piece.mapped());
}

void FeedLink::Dial(Time now) {
  outbox_.network.emplace_back(shard_);
  heard_ = now;
  Ask().set_ping(++pings_);
}

proto::FeedRequest& FeedLink::Ask() {
  proto::FeedRequest& request = *outbox_.SendTo(Peer::Dialled(shard_.link)).mutable_feed_request() =
      request_;
  request.set_next(acknowledged_ = next_);
  return request;
}

}  // namespace pawl
