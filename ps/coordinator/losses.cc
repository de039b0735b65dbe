#include "common/event_log.h"
#include "common/limits.h"
#include "common/protocol/endings.h"
#include "ps/coordinator/coordinator.h"

namespace pawl {
namespace {

using proto::Event;

constexpr int kVictimsOfOneSlice = 3;

Roster::Dismissal MakeDismissal(Time now, const Member& member, const Verdict& verdict,
                                proto::Ending ending) {
  Roster::Dismissal dismissal = {std::move(ending), DescribeMember(member), now};
  dismissal.process.set_state(ReasonName(verdict.reason));
  dismissal.process.set_detail(verdict.detail);
  return dismissal;
}

}  // namespace

void Coordinator::CheckTasks() {
  if (ending_begun()) return;
  std::vector<Verdict> stalled;
  for (const auto& [id, worker] : roster_.members()) {
    Assignment* assignment = board_.TaskOf(id);
    if (assignment == nullptr || assignment->awaits_turn()) continue;
    const Duration age = now() - assignment->slice_began;
    if (age <= std::min(timing().stall_warning, timing().stall_timeout)) continue;
    if (!assignment->warned && worker.heartbeat.activity() != proto::PAUSED &&
        age > board_.WarningAge(*assignment)) {
      assignment->warned = true;
      const std::string detail = DescribeTask(worker, *assignment);
      Event& event = outbox().Emit(Event::STALL_WARNING);
      event.set_step(assignment->task.step());
      event.add_workers(worker.name);
      event.set_detail(detail);
    }
    // One that has fallen silent is left to its heartbeat's deadline, which names the real cause.
    if (now() - assignment->clock_start > board_.Deadline(*assignment) &&
        now() - worker.heard <= timing().grace) {
      stalled.push_back({id, Event::STALLED, DescribeTask(worker, *assignment)});
    }
  }
  for (const Verdict& verdict : stalled) Dismiss(verdict);
}

// Finds a shard that answers, but does not do as it is told.
void Coordinator::CheckBarrier() {
  if (phase_ != Phase::kLoading && phase_ != Phase::kRunning) return;
  if (!stepper_ || !stepper_->at_barrier() || barrier_since_ < step_began_) barrier_since_.reset();
  if (stepper_ && stepper_->at_barrier() && !barrier_since_) barrier_since_ = now();

  const auto overdue = [&](Time since) { return now() - since > timing().shard_timeout; };
  for (uint32_t index = 0; index < roster_.shards(); ++index) {
    const Member& shard = *roster_.shard(index);
    const proto::ShardReport::State state = shard.report.state();
    const bool current = SameGeneration(shard.generation, generation_);
    const bool at_step =
        current && state == proto::ShardReport::SERVING && shard.report.step() == step();
    std::string_view failing;
    if (!stepper_) {
      const bool busy = current && (state == proto::ShardReport::LOADING ||
                                    state == proto::ShardReport::AWAITING_WEIGHTS);
      if (!at_step && !busy && overdue(phase_began_)) failing = "load";
    } else if (!at_step && overdue(step_began_)) {
      failing = "reach";
    } else if (barrier_since_ && overdue(*barrier_since_) && !stepper_->IsReady(shard)) {
      failing = "sum the gradients of";
    }
    if (!failing.empty() && now() - shard.heard <= timing().grace) {
      return Dismiss({shard.id, Event::STALLED,
                      fmt::format("it did not {} step {} within {}", failing, step(),
                                  FormatDuration(timing().shard_timeout))});
    }
  }
}

void Coordinator::OnGoodbye(const Member& member, const proto::Goodbye& goodbye) {
  const Assignment* assignment = board_.TaskOf(member.id);
  const std::string error = goodbye.error().substr(0, kMaxErrorBytes);
  if (!ending_begun()) {
    if (member.shard) return Dismiss({member.id, Event::ERROR, error.empty() ? "it left" : error});
    if (goodbye.has_error() && (assignment == nullptr || !assignment->beaten)) {
      return Dismiss({member.id, Event::ERROR, error});
    }
    if (goodbye.has_error()) {
      outbox().Note(
          fmt::format("warning: {} failed on a slice that another worker had finished: {}",
                      member.name, error));
    }
    outbox().Emit(Event::WORKER_LEFT).set_worker(member.name);
  }
  Remove(member, {FailedEnding(Status::Failed("this process has left"), proto::Ending::REFUSED)});
}

void Coordinator::Dismiss(const Verdict& verdict) {
  const Member* member = roster_.Find(verdict.id);
  if (member == nullptr || ending_begun()) return;
  last_fault_ = fmt::format(
      "{} was {} ({}): {}", member->shard ? fmt::format("shard {}", *member->shard) : member->name,
      member->shard ? "lost" : "evicted", ReasonName(verdict.reason), verdict.detail);
  if (verdict.reason == Event::ERROR) last_error_ = last_fault_;

  Event& event = outbox().Emit(member->shard ? Event::SHARD_LOST : Event::WORKER_EVICTED);
  event.set_reason(verdict.reason);
  event.set_detail(verdict.detail);
  if (member->shard) {
    event.set_shard(*member->shard);
    LoseShard(*member, verdict);
  } else {
    event.set_worker(member->name);
    LoseWorker(*member, verdict);
  }
}

void Coordinator::LoseWorker(const Member& worker, const Verdict& verdict) {
  const bool bad = verdict.reason == Event::BAD_GRADIENT;
  const bool training = phase_ == Phase::kRunning && saver_.saved() && !stepper_->done();
  const bool contributed = training && board_.Contributed(worker.id, saver_.saved()->step, step());
  const bool touched_step = training && board_.Contributed(worker.id, step(), step() + 1);
  if (const Assignment* assignment = board_.TaskOf(worker.id)) {
    BlameSlice(worker, *assignment, verdict);
    if (stepper_) stepper_->Revoke(*assignment);
  }
  // Any other worker may return as a new incarnation.
  Remove(worker,
         MakeDismissal(now(), worker, verdict,
                       FailedEnding(Status::Failed(last_fault_),
                                    bad ? proto::Ending::REFUSED : proto::Ending::EVICTED)));
  if (!training || stop_) return;
  if (!bad && job().faults().on_worker_loss() == proto::FaultSettings::CONTINUE) return;

  if (bad || (contributed && !rolled_back_)) {
    rolled_back_ = true;
    return Recover();
  }
  // Frequent losses must not starve the run.
  if (contributed) saver_.Hurry();
  if (touched_step) stepper_->VoidAttempt();
}

void Coordinator::LoseShard(const Member& shard, const Verdict& verdict) {
  // An address that never answered will be no better after a restart.
  const Status cause =
      shard.reachable ? Status::Dismissed(last_fault_) : Status::Failed(last_fault_);
  Remove(shard, MakeDismissal(now(), shard, verdict, FailedEnding(cause, proto::Ending::EVICTED)));
  if (!in_generation()) return;
  saver_.NoteLoss();
  Recover();
}

void Coordinator::Remove(const Member& member, Roster::Dismissal dismissal) {
  const Incarnation id = member.id;
  const bool initializing =
      phase_ == Phase::kLoading && board_.TaskOf(id) != nullptr && board_.TaskOf(id)->current;
  *StartOrder(id, member.report_sequence).mutable_ending() = dismissal.ending;
  if (!member.shard) board_.RemoveWorker(id);
  roster_.Dismiss(id, std::move(dismissal));
  // Part of its initial weights may have arrived, and the next worker's may differ.
  if (initializing) Recover();
}

void Coordinator::BlameSlice(const Member& worker, const Assignment& assignment,
                             const Verdict& verdict) {
  const bool own_doing = verdict.reason == Event::DISCONNECTED || verdict.reason == Event::ERROR ||
                         verdict.reason == Event::STALLED;
  const proto::Task& task = assignment.task;
  if (!own_doing || assignment.beaten || assignment.computed ||
      task.kind() == proto::Task::INITIALIZE)
    return;
  int victims = 0;
  const auto [first, end] = admission_.plan()->SlicesOf(task);
  for (uint32_t slice = first; slice < end; ++slice) {
    victims = std::max(victims, ++victims_[{BatchOf(task), task.kind(), slice}]);
  }
  // The last victim must have had one slice, so that the report can name it.
  if (victims == kVictimsOfOneSlice - 1 && end - first > 1) {
    troubled_step_ = task.step();
    if (stepper_ && assignment.current) stepper_->VoidAttempt();
  }
  if (victims < kVictimsOfOneSlice) return;
  Stop(FailedEnding(
      Status::Failed(fmt::format("{} has brought down {} workers, the last of them {} ({}): {}",
                                 DescribeSlice(*admission_.plan(), task), kVictimsOfOneSlice,
                                 worker.name, ReasonName(verdict.reason), verdict.detail))));
}

}  // namespace pawl
