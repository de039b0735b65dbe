// What a Shard does so that a loss costs no step: it keeps its state between generations, and feeds
// a twin or is one.

#include <utility>

#include "common/protocol/standpoint.h"
#include "ps/shard/shard.h"

namespace pawl {

void Shard::Hold() {
  if (holding_) return;
  proto::Holding& holding = holding_.emplace();
  *holding.mutable_generation() = generation_;
  holding.set_step(parameters_->step());
  if (parameters_->ready()) holding.set_ready_attempt(parameters_->attempt());
  holding.set_served(!is_twin());
}

void Shard::GoOnFromHolding(const proto::Setup& setup) {
  const std::optional<proto::Holding> holding = std::exchange(holding_, std::nullopt);
  if (!holding || !CanReach(*holding, setup.standpoint()) || !Reach(setup.standpoint())) {
    DropState();
    load_failure_ = Status::Failed("it no longer holds the step from which the run goes on");
    return;
  }
  parameters_->Restart();
  if (holding->generation().coordinator() != generation_.coordinator())
    parameters_->tables().ForgetSaves();
  if (sums_) {
    sums_->Unshare();
    snapshot_.emplace(outbox(), plan_->layout, index_, parameters_->state());
  }
  if (setup.twin()) BeginFollowing(setup);
}

bool Shard::Reach(const proto::Standpoint& standpoint) {
  if (standpoint.has_commit() && Commit(standpoint.commit())) {
    parameters_->ApplyAll();
    if (sums_) sums_->DropThrough(parameters_->step() - 1);
    fed_sum_ = {};
  }
  if (parameters_->step() != StepOf(standpoint)) return false;
  NoteStandpoint(standpoint);
  return true;
}

void Shard::NoteStandpoint(const proto::Standpoint& standpoint) {
  const bool stepped = !standpoint_ || StepOf(*standpoint_) != StepOf(standpoint);
  if (feed_ && (stepped || standpoint_->evaluated() != standpoint.evaluated()))
    feed_->Add(standpoint);
  standpoint_ = standpoint;
  // The step's event waits until one process beside the coordinator's has told of the step.
  const bool tells = index_ == 0 && replica_ == 1;
  changed_ = changed_ ||
             (tells && stepped && StepOf(standpoint) % plan_->job.run().log_every_steps() == 0);
}

void Shard::ChooseTwin(Incarnation twin) {
  if (std::exchange(twin_, twin) == twin) return;
  feed_.reset();
  if (const auto early = std::exchange(early_request_, std::nullopt))
    OnFeedRequest(early->first, early->second);
}

void Shard::OnFeedRequest(Peer twin, const proto::FeedRequest& request) {
  if (!SameGeneration(request.generation(), generation_)) return;
  if (twin.id != twin_) {
    early_request_ = {twin, request};
    return;
  }
  if (!feed_) feed_.emplace(outbox(), twin, request, *plan_, *parameters_, *standpoint_);
  feed_->OnRequest(request);
}

void Shard::BeginFollowing(const proto::Setup& setup) {
  if (static_cast<int>(index_) >= setup.shards_size()) {
    load_failure_ = Status::Failed("the coordinator sent a malformed list of shards");
    return;
  }
  proto::FeedRequest request;
  *request.mutable_generation() = generation_;
  request.set_copy(copy_.has_value());
  fed_sum_ = {};
  feed_link_.emplace(now(), outbox(), timing(),
                     Outbox::Dial{index_, setup.shards(static_cast<int>(index_))}, request);
}

bool Shard::TakePiece(Message piece) {
  const proto::FeedPiece& header = piece.header.feed_piece();
  if (copy_ && !header.has_standpoint()) return copy_->Take(piece);
  if (copy_) {
    std::optional<ShardStart> start = std::move(*copy_).Finish(StepOf(header.standpoint()));
    copy_.reset();
    if (!start) return false;
    Install(*std::move(start));
    changed_ = true;
  }
  if (header.has_standpoint()) return Reach(header.standpoint());
  if (!header.has_sum() || !fed_sum_.Take(std::move(piece), *plan_, *parameters_)) return false;
  changed_ = changed_ || fed_sum_.whole();
  return true;
}

void Shard::DescribeForFailover(proto::ShardReport& report) const {
  if (sums_) report.set_has_sum(sums_->Has(parameters_->step()));
  if (holding_) {
    *report.mutable_holding() = *holding_;
    *report.mutable_holding()->mutable_standpoint() = *standpoint_;
  }
  if (feed_) feed_->Describe(report);
  if (!feed_link_) return;
  report.set_bytes_loaded(feed_link_->progress());
  if (parameters_ && fed_sum_.whole()) report.mutable_ready()->set_attempt(parameters_->attempt());
}

}  // namespace pawl
