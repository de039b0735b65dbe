#include "ps/coordinator/coordinator.h"

#include <algorithm>

#include "common/job/changes.h"
#include "common/job/format.h"
#include "common/protocol/endings.h"
#include "common/run_record.h"
#include "ps/checkpoint/names.h"

namespace pawl {

using proto::Event;

Coordinator::Coordinator(const Options& options, FileSystem& files)
    : Machine(options.job.faults()),
      incarnation_(options.incarnation),
      store_(std::make_shared<RunStore>(files, options.job.run().dir())),
      admission_(options.job, options.run_id, options.parcel_elements),
      roster_(outbox(), timing(), options.job.cluster().shards()),
      board_(timing(), options.job.faults().backup_tasks()),
      saver_(outbox(), timing(), store_, incarnation_),
      idle_steps_(outbox()) {
  Recover();
}

void Coordinator::RequestStop(int signal) { Stop(StoppedEnding(signal)); }

void Coordinator::OnTick() {
  std::erase_if(watchers_,
                [&](const auto& entry) { return now() - entry.second > timing().grace; });
  if (phase_ == Phase::kRecording && now() - phase_began_ > timing().shard_timeout) {
    Announce(Status::Failed("the disk of the run folder does not answer"));
  }
  if (ending_begun()) return;
  for (const Verdict& verdict : roster_.Check(now())) Dismiss(verdict);
  CheckTasks();
  CheckBarrier();
  if (ending_begun()) return;
  board_.OfferBackups(now());
  saver_.Tick(now());
  progress_.OnWork(saver_.advanced());
  TellWaiting();

  if (now() - progress_.last() > timing().give_up_after) {
    std::string cause = fmt::format("no progress for {} while waiting for {}",
                                    FormatDuration(timing().give_up_after), WaitingFor());
    if (!last_fault_.empty()) cause += "; the last fault: " + last_fault_;
    if (!last_error_.empty() && last_error_ != last_fault_)
      cause += "; the last error: " + last_error_;
    Stop(FailedEnding(Status::Failed(cause)));
  }
}

void Coordinator::Advance() {
  if (saver_.TakeGain()) {
    progress_.OnCheckpoint(now());
    saved_at_ = now();
    rolled_back_ = false;
  }
  if (phase_ == Phase::kGathering && !stop_) BeginGeneration();
  if (phase_ == Phase::kLoading && !stop_) AdvanceLoading();
  if (phase_ == Phase::kRunning && !stop_) AdvanceRunning();
  if (stop_ && !ending_begun()) AdvanceStopping();
  if (phase_ == Phase::kClosing) AdvanceClosing();
  FlushOrders();
}

void Coordinator::Recover(std::optional<uint64_t> damaged) {
  if (in_generation()) progress_.OnRecovery();
  phase_ = Phase::kFinding;
  generation_.Clear();
  stepper_.reset();
  board_.EndGeneration();
  saver_.Abandon();
  OrderAll();
  // This queues behind a save that is being published, and so finds it.
  outbox().OnDisk(
      kForegroundLane, [store = store_, damaged] { return store->FindStart(damaged); },
      [this, recovery = ++recoveries_](RunStore::Start start) {
        for (std::string& note : start.notes) outbox().Note(std::move(note));
        if (recovery == recoveries_ && phase_ == Phase::kFinding) OnStartFound(std::move(start));
      });
}

void Coordinator::OnStartFound(RunStore::Start start) {
  if (!admission_.open() && HasFinished(start.record, job())) {
    outbox().Note("the run has already finished");
    ending_ = FinishedEnding();
    phase_ = Phase::kClosing;
    phase_began_ = now();
    return;
  }
  if (!start.status.ok()) return End(FailedEnding(start.status));
  // After damage, steps that were first taken under an earlier job are taken again under this one.
  if (start.manifest && saver_.saved() && start.manifest->step() < saver_.saved()->step) {
    const Result<std::vector<JobChange>> changes = CompareJobs(start.manifest->job(), job());
    if (!changes.ok()) return End(FailedEnding(changes.status()));
    for (const JobChange& change : *changes) {
      outbox().Note(fmt::format("since step {}, {}", start.manifest->step(), change.line));
    }
  }
  if (start.manifest) {
    saver_.SetSaved(
        Saved{start.manifest->step(), start.manifest->digest(), 0, start.manifest->position()});
  }
  if (!admission_.open()) {
    const Result<std::vector<JobChange>> changes = admission_.Open(start.manifest);
    if (!changes.ok()) return End(FailedEnding(changes.status()));
    saver_.SetRecentLosses(start.record.recent_losses());
    outbox().Emit(Event::RUN_STARTED).set_step(step());
    outbox().Note(DescribeOptimizer(job().optimizer()));
    for (const JobChange& change : *changes) outbox().Note(change.line);
  }
  phase_ = Phase::kGathering;
}

void Coordinator::BeginGeneration() {
  if (!admission_.plan()) return;
  setup_.Clear();
  for (uint32_t index = 0; index < roster_.shards(); ++index) {
    const Member* shard = roster_.shard(index);
    if (shard == nullptr || !shard->reachable) return;
    *setup_.add_shards() = shard->endpoint;
  }
  *setup_.mutable_job() = job();
  setup_.set_parcel_elements(admission_.parcel_elements());
  if (saver_.saved()) setup_.set_checkpoint_name(StepName(saver_.saved()->step));
  generation_.set_coordinator(incarnation_);
  generation_.set_counter(recoveries_);
  phase_ = Phase::kLoading;
  phase_began_ = now();
  OrderAll();
}

void Coordinator::AdvanceLoading() {
  bool awaiting_weights = false;
  for (uint32_t index = 0; index < roster_.shards(); ++index) {
    const Member& shard = *roster_.shard(index);
    const proto::ShardReport::State state = shard.report.state();
    if (!SameGeneration(shard.generation, generation_)) return;
    if (state == proto::ShardReport::AWAITING_WEIGHTS) {
      awaiting_weights = true;
    } else if (state != proto::ShardReport::SERVING || shard.report.step() != step()) {
      return;
    }
  }
  if (awaiting_weights) {
    proto::Task round;
    round.set_kind(proto::Task::INITIALIZE);
    if (!board_.open()) board_.Open(round, 1);
    return DealTasks();
  }
  if (saver_.saved()) outbox().Emit(Event::RESUMED).set_step(step());
  stepper_.emplace(outbox(), timing(), board_, admission_.plan(), step(),
                   saver_.saved().value_or(Saved()).position, troubled_step_);
  saver_.SetPosition(stepper_->position());
  stepper_->times().Resume(now());
  saver_.BeginGeneration(now(), admission_.plan());
  phase_ = Phase::kRunning;
  step_began_ = now();
  barrier_since_.reset();
}

void Coordinator::AdvanceRunning() {
  // A worker that may be about to be evicted would take the next steps back with it.
  const bool rollback_looms = roster_.any_disconnected() &&
                              job().faults().on_worker_loss() == proto::FaultSettings::ROLLBACK;
  if (saver_.saved() && !stepper_->done() && !rollback_looms) {
    saver_.SaveIfDue(now(), step());
    const bool may_commit = stepper_->at_barrier() && !saver_.Holds(now(), step());
    if (const auto batch = may_commit ? stepper_->TryCommit(now(), roster_) : std::nullopt) {
      victims_.erase(victims_.lower_bound({*batch, 0, 0}),
                     victims_.lower_bound({*batch + 1, 0, 0}));
      saver_.SetPosition(stepper_->position());
      progress_.OnCommit(now(), step());
      idle_steps_.OnCommit(stepper_->trained());
      committed_at_ = now();
      step_began_ = now();
    }
  }
  if (!stepper_->failure().ok()) return Stop(FailedEnding(stepper_->failure()));

  // The first and the last step must be saved.
  if (!saver_.saved() || stepper_->done()) {
    const std::optional<Status> saved = saver_.Require(now(), step());
    stepper_->times().Resume(now());
    if (!saved) return;
    return End(saved->ok() ? FinishedEnding() : FailedEnding(*saved));
  }
  if (!enough_workers()) saver_.Hurry();
  if (!rollback_looms) saver_.SaveIfDue(now(), step());
  stepper_->TakeTurns(now());
  DealTasks();
}

void Coordinator::DealTasks() {
  if (!enough_workers()) return;
  for (const Incarnation worker : board_.Deal(now())) {
    roster_.Find(worker)->task_step = step();
    owed_orders_.insert(worker);
  }
}

void Coordinator::Stop(proto::Ending ending) {
  if (stop_ || ending_begun()) return;
  stop_ = std::move(ending);
  stop_requested_ = now();
  board_.Close();
}

void Coordinator::AdvanceStopping() {
  std::optional<Status> saved;
  if (phase_ == Phase::kRunning) {
    saved = saver_.Require(now(), step());
  } else if (phase_ != Phase::kFinding) {
    saved = Status();  // There is nothing newer than the checkpoint.
  }
  if (!saved && now() - std::max(stop_requested_, saver_.advanced()) > 2 * timing().shard_timeout) {
    saved = Status::Failed("could not save before stopping: the disk does not answer");
  }
  if (!saved) return;
  if (!saved->ok() && StatusOf(*stop_).ok()) return End(FailedEnding(*saved));
  End(phase_ == Phase::kRunning && stepper_->done() && saved->ok() && StatusOf(*stop_).ok()
          ? FinishedEnding()
          : *stop_);
}

void Coordinator::End(proto::Ending ending) {
  if (ending_begun()) return;
  ending_ = std::move(ending);
  ending_.set_step(step());
  phase_ = Phase::kRecording;
  phase_began_ = now();
  board_.Close();
  saver_.Abandon();
  // A job that was refused leaves the run as it found it.
  if (!admission_.open()) return Announce({});

  std::optional<proto::RunRecord::Finished> finished;
  if (ending_.kind() == proto::Ending::FINISHED) {
    idle_steps_.OnFinish();
    finished.emplace().set_step(step());
    finished->set_digest(saver_.saved()->digest);
    *finished->mutable_job() = job();
    finished->set_samples(admission_.plan()->model.samples());
  }
  outbox().OnDisk(
      kForegroundLane, [store = store_, finished] { return store->NoteEnded(finished); },
      [this](const Status& recorded) { Announce(recorded); });
}

void Coordinator::Announce(const Status& recorded) {
  if (phase_ != Phase::kRecording) return;
  if (!recorded.ok() && ending_.kind() == proto::Ending::FINISHED) {
    ending_ = FailedEnding(recorded.Within("could not mark the run as finished"));
  }
  if (const Status status = StatusOf(ending_); !status.ok()) {
    outbox().Emit(Event::RUN_FAILED).set_cause(status.message());
  } else {
    Event& event = outbox().Emit(ending_.kind() == proto::Ending::FINISHED ? Event::RUN_FINISHED
                                                                           : Event::RUN_STOPPED);
    const Saved saved = saver_.saved().value_or(Saved());
    event.set_step(saved.step);
    event.set_digest(saved.digest);
  }
  phase_ = Phase::kClosing;
  phase_began_ = final_pull_seen_ = now();
  OrderAll();
}

// Workers get time for their final pulls. Then the shards are released, and get time to hear it.
void Coordinator::AdvanceClosing() {
  if (!ending_.shards_released()) {
    const auto may_pull = [&](const auto& entry) {
      const Member& member = entry.second;
      return !member.shard && !member.disconnected &&
             now() - member.heard <= timing().heartbeat_timeout;
    };
    if (ending_.kind() == proto::Ending::FINISHED &&
        now() - final_pull_seen_ <= timing().heartbeat_timeout &&
        now() - phase_began_ <= timing().shard_timeout &&
        std::ranges::any_of(roster_.members(), may_pull)) {
      return;
    }
    ending_.set_shards_released(true);
    phase_began_ = now();
    OrderAll();
  }
  const auto gone = [](const auto& entry) { return entry.second.disconnected.has_value(); };
  if ((std::ranges::all_of(roster_.members(), gone) && watchers_.empty()) ||
      now() - phase_began_ > timing().grace) {
    phase_ = Phase::kDone;
  }
}

uint64_t Coordinator::step() const {
  if (stepper_) return stepper_->step();
  return saver_.saved() ? saver_.saved()->step : 0;
}

}  // namespace pawl
