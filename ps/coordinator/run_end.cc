#include "ps/coordinator/run_end.h"

#include <algorithm>

#include "common/base/limits.h"
#include "common/protocol/endings.h"

namespace pawl {

void RunEnd::Stop(Time now, proto::Ending ending) {
  Enter(now, Stage::kStopping);
  ending_ = std::move(ending);
}

std::optional<proto::Ending> RunEnd::EndingAfter(Time now, std::optional<Status> save,
                                                 bool trained_to_end) const {
  if (!save && now - std::max(stage_began_, saver_.advanced()) > 2 * timing_.shard_timeout) {
    save = Status::Failed("could not save before stopping: the disk does not answer");
  }
  if (!save) return std::nullopt;
  if (!StatusOf(ending_).ok()) return ending_;
  if (!save->ok()) return FailedEnding(*save);
  return trained_to_end ? FinishedEnding() : ending_;
}

void RunEnd::Settle(Time now, proto::Ending ending) {
  Enter(now, Stage::kRecording);
  ending_ = std::move(ending);
}

void RunEnd::OnRecorded(const Status& outcome) {
  if (!recorded_) recorded_ = outcome;
}

void RunEnd::AnnounceEarlierFinish(Time now) {
  outbox_.Note("the run has already finished");
  Enter(now, Stage::kAnnounced);
  ending_ = FinishedEnding();
}

void RunEnd::OnStatusRequest(Time now, Incarnation supervisor) {
  if (settled()) {
    watchers_.erase(supervisor);
  } else if (watchers_.size() < kMaxWorkers + kMaxShards) {
    watchers_[supervisor] = now;
  }
}

void RunEnd::Tick(Time now) {
  std::erase_if(watchers_, [&](const auto& entry) { return now - entry.second > timing_.grace; });
  if (stage_ == Stage::kRecording && now - stage_began_ > timing_.shard_timeout) {
    OnRecorded(Status::Failed("the disk of the run folder, or its store, does not answer"));
  }
}

bool RunEnd::Advance(Time now) {
  const Stage before = stage_;
  if (stage_ == Stage::kRecording && recorded_) Announce(now);
  if (stage_ == Stage::kAnnounced && !MayStillPull(now)) {
    Enter(now, Stage::kReleased);
    ending_.set_shards_released(true);
  }
  const bool news = stage_ != before;
  const auto gone = [](const auto& entry) { return entry.second.disconnected.has_value(); };
  if (stage_ == Stage::kReleased &&
      ((std::ranges::all_of(roster_.members(), gone) && watchers_.empty()) ||
       now - stage_began_ > timing_.grace)) {
    Enter(now, Stage::kDone);
  }
  return news;
}

void RunEnd::Enter(Time now, Stage stage) {
  stage_.Become(stage);
  stage_began_ = now;
}

void RunEnd::Announce(Time now) {
  using proto::Event;
  const bool finished = ending_.kind() == proto::Ending::FINISHED;
  if (finished && !recorded_->ok()) {
    ending_ = FailedEnding(recorded_->Within("could not mark the run as finished"));
  }
  if (const Status status = StatusOf(ending_); !status.ok()) {
    outbox_.Emit(Event::RUN_FAILED).set_cause(status.message());
  } else {
    Event& event = outbox_.Emit(finished ? Event::RUN_FINISHED : Event::RUN_STOPPED);
    event.set_step(saver_.saved_step());
    event.set_digest(saver_.saved().value_or(Saved()).digest);
  }
  Enter(now, Stage::kAnnounced);
  final_pull_seen_ = now;
}

bool RunEnd::MayStillPull(Time now) const {
  const auto is_live_worker = [&](const auto& entry) {
    const Member& member = entry.second;
    if (member.said_dead && member.disconnected) return false;
    return !member.shard && !member.seems_dead() && now - member.heard <= timing_.heartbeat_timeout;
  };
  return ending_.kind() == proto::Ending::FINISHED &&
         now - final_pull_seen_ <= timing_.heartbeat_timeout &&
         now - stage_began_ <= timing_.shard_timeout &&
         std::ranges::any_of(roster_.members(), is_live_worker);
}

}  // namespace pawl
