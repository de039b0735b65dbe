#include "ps/shard/feed.h"

#include <algorithm>

namespace pawl {
namespace {

constexpr size_t kMostFloatsOfRowsInPiece = 1 << 20;

// A copy takes time in proportion to the state, and the run should seldom have to wait for it.
uint64_t MostWaitingBytes(const Plan& plan, const Tables& tables) {
  constexpr uint64_t kLeastParcels = 512;
  return sizeof(float) * kLeastParcels * plan.parcel_elements +
         sizeof(float) * 4 * plan.layout.elements() / plan.layout.shards() + tables.Bytes();
}

}  // namespace

Feed::Feed(Outbox& outbox, Peer twin, const proto::FeedRequest& first, const Plan& plan,
           Parameters& parameters, const proto::Standpoint& standpoint)
    : outbox_(outbox),
      twin_(twin),
      generation_(first.generation()),
      parameters_(parameters),
      most_waiting_bytes_(MostWaitingBytes(plan, parameters.tables())),
      added_{{parameters.step(), parameters.attempt()}} {
  if (first.copy()) copy_.emplace(outbox, parameters);
  Add(standpoint);
}

void Feed::OnRequest(const proto::FeedRequest& request) {
  for (; !sent_.empty() && acknowledged_ < request.next(); ++acknowledged_) sent_.pop_front();
  if (request.again()) {
    for (const Message& piece : sent_) Send(piece);
  }
  if (!request.has_ping()) return;
  proto::FeedPiece& echo = *outbox_.SendTo(twin_).mutable_feed_piece();
  *echo.mutable_generation() = generation_;
  echo.set_number(acknowledged_ + sent_.size());
  echo.set_echo(request.ping());
}

void Feed::Add(const proto::Standpoint& standpoint) {
  *AddPiece().mutable_standpoint() = standpoint;
}

void Feed::Advance() {
  AddSums();
  while (sent_.size() < kFeedWindow) {
    std::optional<Message> piece = NextPiece();
    if (!piece) return;
    proto::FeedPiece& header = *piece->header.mutable_feed_piece();
    *header.mutable_generation() = generation_;
    header.set_number(acknowledged_ + sent_.size());
    Send(sent_.emplace_back(*std::move(piece)));
  }
}

void Feed::Describe(proto::ShardReport& report) const {
  if (copy_) report.set_copy_progress(copy_->progress());
  if (waiting_bytes_ > most_waiting_bytes_) report.set_feed_full(true);
}

void Feed::AddSums() {
  const std::pair attempt(parameters_.step(), parameters_.attempt());
  if (added_.attempt != attempt) added_ = {attempt};
  if (added_.all) return;
  const size_t before = waiting_.size();
  for (const uint32_t position : parameters_.completed().subspan(added_.parcels)) {
    PartialSum root = parameters_.SumAt(position);
    proto::FeedPiece::Sum& sum = AddSum(std::move(root.values));
    sum.set_position(position);
    sum.mutable_present()->Add(root.present.begin(), root.present.end());
    sum.set_share(root.share);
    ++added_.parcels;
  }
  if (!parameters_.ready()) return;
  const RowSum* rows = parameters_.row_sum();
  for (uint32_t table = 0; rows != nullptr && table < rows->totals().size(); ++table) {
    const Buffer& total = rows->totals()[table];
    for (size_t at = 0; at < total.size(); at += kMostFloatsOfRowsInPiece)
      AddSum(total.Part(at, std::min(kMostFloatsOfRowsInPiece, total.size() - at)))
          .set_table(table);
  }
  if (waiting_.size() == before) AddSum();
  waiting_.back().header.mutable_feed_piece()->mutable_sum()->set_last(true);
  added_.all = true;
}

proto::FeedPiece& Feed::AddPiece(Buffer payload) {
  waiting_bytes_ += payload.values().size_bytes();
  return *waiting_.emplace_back(Message{{}, std::move(payload)}).header.mutable_feed_piece();
}

proto::FeedPiece::Sum& Feed::AddSum(Buffer payload) {
  proto::FeedPiece::Sum& sum = *AddPiece(std::move(payload)).mutable_sum();
  sum.set_attempt(parameters_.attempt());
  sum.set_skip(parameters_.skipping());
  return sum;
}

std::optional<Message> Feed::NextPiece() {
  if (copy_ && !copy_->done()) return copy_->Next();
  copy_.reset();
  if (waiting_.empty()) return std::nullopt;
  Message piece = std::move(waiting_.front());
  waiting_.pop_front();
  waiting_bytes_ -= piece.payload.values().size_bytes();
  return piece;
}

void Feed::Send(const Message& piece) { outbox_.network.emplace_back(Outbox::Send{twin_, piece}); }

}  // namespace pawl
