#include "ps/coordinator/coordinator.h"

#include <csignal>

#include "common/base/limits.h"
#include "common/base/strings.h"
#include "common/protocol/endings.h"
#include "common/run_folder/event_log.h"
#include "common/run_folder/run_record.h"
#include "ps/coordinator/rounds/describe_slice.h"

namespace pawl {

using proto::Event;

Coordinator::Coordinator(const Options& options, Storage storage)
    : Machine(options.job.faults()),
      incarnation_(options.incarnation),
      store_(std::make_shared<RunStore>(storage, options.job.run().dir(), options.job)),
      admission_(options.job, options.run_id, options.parcel_elements),
      roster_(outbox(), timing(), options.job.cluster().shards(), options.job.cluster().replicas()),
      board_(timing(), options.job.faults().backup_tasks()) {
  Recover(/*with_twins=*/false);
}

void Coordinator::RequestStop(int signal) { Stop(StoppedEnding(signal)); }

void Coordinator::Abort(const Status& cause) {
  if (end_.settled()) return;
  Settle(FailedEnding(cause));
  end_.OnRecorded({});
}

void Coordinator::OnIncoming(Incoming incoming) {
  const proto::Envelope& header = incoming.message.header;
  const Peer peer = incoming.peer;
  if (incoming.kind == Incoming::Kind::kRejected) {
    return rejections_.Add(outbox(), "the coordinator", incoming.detail);
  }
  if (peer.kind == Peer::Kind::kDialled) {
    if (incoming.kind == Incoming::Kind::kStirred)
      return roster_.OnStirred(now(), static_cast<Link>(peer.id));
    return roster_.OnEcho(now(), static_cast<Link>(peer.id), header.probe());
  }

  Member* member = roster_.Find(peer.id);
  if (member != nullptr) {
    const bool gone = incoming.kind == Incoming::Kind::kGone;
    const bool changed = roster_.OnContact(now(), *member, incoming);
    if (changed && !member->shard) board_.SetPresent(member->id, !gone);
  }
  if (header.has_report()) {
    OnReport(peer.id, header.report());
  } else if (header.has_heartbeat()) {
    outbox().SendTo(peer).mutable_heartbeat();
    if (member != nullptr) OnHeartbeat(*member, header.heartbeat());
  } else if (header.has_status_request()) {
    DescribeRun(*outbox().SendTo(peer).mutable_status());
    end_.OnStatusRequest(now(), peer.id);
    roster_.OnDeaths(now(), header.status_request());
  } else if (incoming.kind == Incoming::Kind::kMessage) {
    rejections_.Add(outbox(), "the coordinator", "a message that is not for it");
  }
}

void Coordinator::OnHeartbeat(Member& member, const proto::Heartbeat& heartbeat) {
  roster_.OnHeartbeat(now(), member, heartbeat);
  Assignment* assignment = board_.TaskOf(member.id);
  if (assignment == nullptr || heartbeat.activity() != proto::PAUSED) return;
  assignment->clock_start = now();
  if (assignment->current()) progress_.OnWork(now());
}

void Coordinator::OnReport(Incarnation id, const proto::Report& report) {
  Member* member = roster_.Find(id);
  if (member == nullptr) return OnStranger(id, report);
  if (report.sequence() <= member->report_sequence) return;
  if (report.has_goodbye()) return OnGoodbye(*member, report.goodbye());
  roster_.OnReport(now(), *member, report);
  if (report.wants_order()) orders_.Owe(id);
  if (report.coordinator() != incarnation_) return;
  member->order_sequence = report.order_sequence();
  member->shard ? OnShardReport(*member) : OnWorkerReport(*member, report.worker());
}

void Coordinator::OnStranger(Incarnation id, const proto::Report& report) {
  if (const Roster::Dismissal* dismissal = roster_.FindDismissal(id)) {
    *orders_.Start(id, report.sequence()).mutable_ending() = dismissal->ending;
    return;
  }
  if (report.goodbye().has_error() && report.has_hello()) {
    WarnOfFault(fmt::format("{} could not join: {}", report.hello().name().substr(0, kMaxNameBytes),
                            report.goodbye().error().substr(0, kMaxErrorBytes)),
                /*is_error=*/true);
  }
  if (end_.announced()) {
    *orders_.Start(id, report.sequence()).mutable_ending() = end_.ending();
  } else if (!report.has_hello() || report.has_goodbye() || !admission_.open() || end_.settled()) {
    orders_.Start(id, report.sequence()).set_standing(proto::Order::STRANGER);
  } else {
    Admit(id, report);
  }
}

void Coordinator::Admit(Incarnation id, const proto::Report& report) {
  const proto::Hello& hello = report.hello();
  Status fits = admission_.Check(hello, roster_.workers());
  if (fits.ok()) fits = auditor_.Check(hello);
  if (!fits.ok()) {
    WarnOfFault(fits.message());
    roster_.Dismiss(id, {FailedEnding(fits, proto::Ending::REFUSED)});
    return OnStranger(id, report);
  }
  std::string obstacle = admission_.Obstacle(hello);
  if (const Member* rival = obstacle.empty() ? roster_.Rival(hello) : nullptr) {
    if (rival->disconnected || now() - rival->heard > timing().grace) {
      Dismiss({rival->id, rival->disconnected ? Event::DISCONNECTED : Event::HEARTBEAT,
               fmt::format("{}, and another process has taken its place",
                           rival->disconnected ? "its connection closed" : "it fell silent")});
    } else {
      obstacle = fmt::format("pid {} on {} is already {}", rival->pid, rival->host, rival->name);
    }
  }
  if (!obstacle.empty()) {
    proto::Order& order = orders_.Start(id, report.sequence());
    order.set_standing(proto::Order::WAITING);
    order.set_detail(obstacle);
    return;
  }

  roster_.Add(now(), id, hello).report_sequence = report.sequence();
  orders_.Owe(id);
  if (hello.has_shard()) {
    // Its twin must hear of it.
    if (const Member* serving = roster_.shard(hello.shard())) orders_.Owe(serving->id);
    return;
  }
  board_.AddWorker(id);
  auditor_.AddWorker(id, hello);
  blame_.OnJoin(*roster_.Find(id));
  if (replicas_) replicas_->AddWorker(now(), id);
  if (admission_.ChangesData(hello.model())) {
    outbox().Note("the training data has changed since the checkpoint, which alters the result");
  }
  const Result<std::vector<std::string>> adopted = admission_.Adopt(hello.model());
  if (!adopted.ok()) return End(FailedEnding(adopted.status()));
  for (const std::string& line : *adopted) outbox().Note(line);
  if (auto warning = admission_.NoteArithmetic(hello)) outbox().Note(*std::move(warning));
}

void Coordinator::OnWorkerReport(const Member& worker, const proto::WorkerReport& report) {
  if (relay_.OnReport(worker.id, report)) {
    if (Assignment* waiting = board_.TaskOf(worker.id)) waiting->clock_start = now();
    if (stepper_ && stepper_->done()) progress_.OnWork(now());
  }
  auditor_.OnReport(report);
  if (replicas_ && recovery_.InGeneration(worker)) replicas_->OnReport(now(), worker.id, report);
  if (end_.settled()) {
    if (report.has_waiting_task() && !report.has_silent_shard()) end_.OnFinalPull(now());
    return;
  }
  board_.OnReport(now(), worker.id, report);
  const Assignment* assignment = board_.TaskOf(worker.id);
  if (stepper_ && assignment != nullptr && report.computed_task() == assignment->task.id()) {
    stepper_->OnComputed(worker.id);
  }
  if (report.result().outcome() != proto::TaskResult::OUTCOME_UNKNOWN)
    OnResult(worker, report.result());
}

// Shards that are ready have every gradient, so the step need not wait for their acknowledgements
// to go round by the workers.
void Coordinator::TakePushedResults() {
  if (!board_.any_pushing() || !stepper_->AreShardsReady(roster_)) return;
  for (const auto& [id, result] : board_.TakePushed(now())) {
    if (const Member* worker = roster_.Find(id)) OnResult(*worker, result);
  }
}

void Coordinator::OnResult(const Member& worker, const proto::TaskResult& result) {
  const std::optional<Assignment> answered =
      board_.Answer(now(), worker.id, result.task(), result.outcome() == proto::TaskResult::DONE);
  if (!answered) return;
  if (result.outcome() == proto::TaskResult::DONE) {
    for (std::string& warning : blame_.OnSuccess(worker, answered->task))
      outbox().Note(std::move(warning));
  }
  if (auditor_.OnAnswer(worker.id, *answered, result)) progress_.OnWork(now());
  if (answered->task.kind() == proto::Task::FINALE) {
    if (result.outcome() == proto::TaskResult::DONE) finale_.OnDone();
    return;
  }
  if (!answered->current() || !stepper_) return;
  if (stepper_->evaluating() || stepper_->surveying()) {
    progress_.OnWork(now());
    stepper_->times().Resume(now());
  } else {
    stepper_->times().OnTask(now() - answered->handed, result);
  }
  const std::optional<Verdict> verdict = stepper_->OnResult(now(), worker, answered->task, result);
  if (stepper_->waiting_for_files() && saver_.saved_step() == step()) progress_.OnIdle(now());
  if (verdict) Dismiss(*verdict);
}

void Coordinator::OnShardReport(const Member& shard) {
  const proto::ShardReport& report = shard.report;
  if (report.stop_signal() > 0 && report.stop_signal() < NSIG) RequestStop(report.stop_signal());
  if (end_.settled() || !recovery_.InGeneration(shard)) return;
  if (report.has_save()) saver_.OnReport(now(), *shard.shard, report.save());
  if (report.state() == proto::ShardReport::LOADING) progress_.OnWork(shard.load_advanced);
  if (report.state() != proto::ShardReport::LOAD_FAILED) return;

  const Status failure = FromFailure(report.load_failure());
  if (failure.code() == Status::Code::kDamaged && saver_.saved()) {
    WarnOfFault(fmt::format("shard {} finds that the checkpoint at step {} is damaged: {}",
                            *shard.shard, saver_.saved_step(), failure.message()));
    RollBack(
        Verdict{shard.id, Event::ERROR,
                "it finds damage in a checkpoint where shard 0 finds none, so check its host's "
                "mounts and memory: " +
                    failure.message()});
  } else if (failure.code() == Status::Code::kBadInput) {
    End(FailedEnding(failure));
  } else {
    Dismiss({shard.id, Event::ERROR, failure.message()});
  }
}

void Coordinator::OnGoodbye(const Member& member, const proto::Goodbye& goodbye) {
  const Assignment* assignment = board_.TaskOf(member.id);
  const std::string error = goodbye.error().substr(0, kMaxErrorBytes);
  if (!end_.settled()) {
    if (member.shard) return Dismiss({member.id, Event::ERROR, error.empty() ? "it left" : error});
    if (goodbye.has_error()) {
      if (assignment == nullptr || assignment->standing != TaskStanding::kBeaten)
        return Dismiss({member.id, Event::ERROR, error});
      outbox().Note(
          fmt::format("warning: {} failed on a slice that another worker had finished: {}",
                      member.name, error));
      blame_.OnLoss(now(), *admission_.plan(), member, *assignment, Event::ERROR);
    }
    outbox().Emit(Event::WORKER_LEFT).set_worker(member.name);
  }
  Remove(member, {FailedEnding(Status::Failed("this process has left"), proto::Ending::REFUSED)});
}

void Coordinator::OnTick() {
  end_.Tick(now());
  if (end_.settled()) return;
  for (const Verdict& verdict : roster_.Check(now())) Dismiss(verdict);
  for (const Verdict& verdict : deadlines_.CheckTasks(now(), board_, outbox())) Dismiss(verdict);
  if (const std::optional<Verdict> verdict = deadlines_.CheckShards(now())) Dismiss(*verdict);
  for (const Verdict& verdict : replicas_ ? replicas_->Check(now()) : std::vector<Verdict>())
    Dismiss(verdict);
  for (const Verdict& verdict : twins_ ? twins_->Check(now()) : std::vector<Verdict>())
    Dismiss(verdict);
  if (job().faults().backup_tasks()) {
    for (const Incarnation worker : roster_.TakeQuiet(now())) board_.SetPresent(worker, false);
  }
  board_.OfferBackups(now());
  saver_.Tick(now());
  progress_.OnWork(saver_.advanced());
  const Duration still = now() - progress_.last();
  narrator_.TellWaiting(now(), still, outbox());
  if (still <= timing().give_up_after) return;
  Stop(FailedEnding(Status::Failed(fmt::format(
      "no progress for {} while waiting for {}{}", FormatDuration(timing().give_up_after),
      narrator_.WaitingFor(now()), blame_.DescribeFaults()))));
}

void Coordinator::Advance() {
  if (saver_.TakeGain()) {
    progress_.OnCheckpoint(now());
    narrator_.OnCheckpoint(now());
    blame_.OnCheckpoint();
  }
  if (const auto blind = saver_.TakeBlindShard(); blind && stepper_) {
    Dismiss({roster_.shard(blind->shard)->id, Event::ERROR, blind->detail});
  }
  const auto in = [&](RecoveryPhase phase) {
    return (end_.open() || SavesAfterFailover()) && recovery_.phase() == phase;
  };
  if (in(RecoveryPhase::kGathering)) AdvanceGathering();
  if (in(RecoveryPhase::kLoading)) AdvanceLoading();
  if (twins_) twins_->Advance(now(), /*fed=*/recovery_.standpoint() != nullptr);
  AnnounceShards();
  AdvanceReplicas();
  if (end_.open() && stepper_) TakePushedResults();
  if (end_.open() && stepper_) AdvanceRunning();
  if (end_.stage() == RunEnd::Stage::kStopping) AdvanceStopping();
  AdvanceReplicas();  // The saver may have asked for a snapshot.
  if (end_.Advance(now())) orders_.OweAll(roster_);
  const std::shared_ptr<const Plan>& plan = admission_.plan();
  relay_.Advance(plan ? std::optional(plan->model.hears_events()) : std::nullopt, end_.announced());
  step_log_.Advance();
  CHECK_EQ(stepper_.has_value(), recovery_.phase() == RecoveryPhase::kRunning);
  CHECK_EQ(board_.workers(), roster_.workers());
  FlushOrders();
}

void Coordinator::AdvanceGathering() {
  const Recovery::Gathering gathering = recovery_.TryBeginGeneration(now());
  if (gathering == Recovery::Gathering::kNeedsCheckpoint) Recover(/*with_twins=*/false);
  if (gathering == Recovery::Gathering::kDone) orders_.OweAll(roster_);
}

void Coordinator::AdvanceLoading() {
  const Recovery::Load load = recovery_.CheckLoad();
  if (load == Recovery::Load::kPending) return;
  if (load == Recovery::Load::kNeedsInitialWeights) {
    proto::Task round;
    round.set_kind(proto::Task::INITIALIZE);
    if (!board_.open()) board_.Open(round, 1);
    if (view_.enough_workers()) DealTasks();
    return;
  }
  const LivingStart* living = recovery_.living();
  if (living == nullptr) board_.ForgetSteps();
  step_log_.GoOnFrom(recovery_.first_step());
  TrainState state = recovery_.first_state();
  auditor_.BeginGeneration(admission_.plan(), state);
  stepper_.emplace(outbox(), timing(), board_, auditor_, admission_.plan(), std::move(state),
                   blame_.troubled_step(),
                   living != nullptr ? living->standpoint : proto::Standpoint::default_instance());
  stepper_->Replay(recovery_.FilesAfter(stepper_->state().files.size()));
  stepper_->times().Resume(now());
  if (admission_.plan()->replicated()) {
    replicas_.emplace(now(), outbox(), timing(), roster_, orders_, board_, *admission_.plan(),
                      *stepper_, saver_.saved() ? std::nullopt : std::optional(initializer_),
                      living);
  }
  if (admission_.plan()->has_twins())
    twins_.emplace(timing(), roster_, *stepper_, recovery_.generation(), recovery_.first_twins());
  saver_.BeginGeneration(now(), admission_.plan(), replicas_ ? &*replicas_ : nullptr);
  if (living != nullptr) saver_.NameLostSave(step());
  deadlines_.OnStepBegan(now());
}

void Coordinator::AdvanceRunning() {
  // A worker that may be about to be evicted would take the next steps back with it.
  const bool rollback_looms = roster_.any_disconnected() &&
                              job().faults().on_worker_loss() == proto::FaultSettings::ROLLBACK;
  // A checkpoint has its step's evaluation in it, where that steers the run.
  const auto may_save = [&] {
    return !rollback_looms && !(stepper_->evaluating() && admission_.plan()->EvaluationsSteer());
  };
  if (saver_.saved() && !stepper_->done() && may_save()) {
    saver_.SaveIfDue(now(), stepper_->state());
    TryCommit();
  }
  if (const auto conviction = auditor_.TakeConviction()) return Convict(*conviction);
  if (!saver_.diverged().ok()) return End(FailedEnding(saver_.diverged()));
  if (!stepper_->failure().ok()) return Stop(FailedEnding(stepper_->failure()));
  if (!saver_.saved()) {
    const std::optional<Status> saved = saver_.Require(now(), stepper_->state());
    stepper_->times().Resume(now());
    if (saved) End(FailedEnding(*saved));
    return;
  }
  if (stepper_->done()) return AdvanceToFinish();
  // A file that has been trained on may soon be deleted.
  if (!view_.enough_workers() || stepper_->surveying()) saver_.SaveSoon();
  if (may_save()) saver_.SaveIfDue(now(), stepper_->state());
  stepper_->Advance(now());
  if (replicas_) replicas_->Advance(now());
  if (view_.enough_workers()) DealTasks();
}

void Coordinator::TryCommit() {
  if (!stepper_->at_barrier() || saver_.Holds(now(), stepper_->state()) ||
      (replicas_ && replicas_->Holds(now())) || (twins_ && !twins_->Awaited().empty())) {
    return;
  }
  const size_t files = stepper_->state().files.size();
  const std::optional<uint64_t> batch = stepper_->TryCommit(now(), roster_);
  if (!batch) return;
  if (stepper_->state().files.size() > files) saver_.NoteFiles(stepper_->state().files);
  blame_.OnCommit(*admission_.plan(), *batch);
  progress_.OnCommit(now(), step());
  idle_steps_.OnCommit(stepper_->trained());
  narrator_.OnCommit(now());
  deadlines_.OnStepBegan(now());
}

void Coordinator::AdvanceToFinish() {
  const std::optional<Status> saved = saver_.RequireResult(now(), stepper_->state());
  stepper_->times().Resume(now());
  if (!saved) return;
  if (!saved->ok()) return End(FailedEnding(*saved));
  if (finale_.Advance(now(), *admission_.plan(), step())) return End(FinishedEnding());
  DealTasks();
}

void Coordinator::AdvanceReplicas() {
  if (!replicas_) return;
  if (replicas_->stop_requested() && end_.open()) stepper_->EndEarly();
  replicas_->Advance(now());
  saver_.NoteAdvance(replicas_->advanced());
  // A stop does not wait for a new worker.
  const bool stranded =
      end_.open() ? replicas_->lost() : !replicas_->any() && !replicas_->prepared();
  if (end_.settled() || !stranded) return;
  if (step() > saver_.saved_step()) {
    outbox().Note(fmt::format(
        "no worker is left that has the weights of step {}, so the run returns to its checkpoint",
        step()));
    saver_.NoteLoss();
  }
  RollBack();
}

// No shard is started again during a stop, so it cannot wait for one.
bool Coordinator::SavesAfterFailover() const {
  if (end_.stage() != RunEnd::Stage::kStopping || recovery_.standpoint() == nullptr) return false;
  for (uint32_t index = 0; index < roster_.shards(); ++index) {
    if (roster_.shard(index) == nullptr && roster_.twin(index) == nullptr) return false;
  }
  return true;
}

void Coordinator::AdvanceStopping() {
  std::optional<Status> saved;
  if (stepper_) {
    saved = saver_.Require(now(), stepper_->state());
  } else if (recovery_.phase() != RecoveryPhase::kFinding && !SavesAfterFailover()) {
    saved = Status();  // There is nothing newer than the checkpoint.
  }
  const bool complete = stepper_ && stepper_->done() && !finale_.IsOwed(*admission_.plan());
  if (auto ending = end_.EndingAfter(now(), saved, complete)) End(*std::move(ending));
}

// A new twin has joined once its other half may be lost.
void Coordinator::AnnounceShards() {
  if (end_.settled()) return;
  roster_.AnnounceShards([&](const Member& shard) {
    if (!HasTwins(job().cluster()) || !recovery_.HasStepsAtStake()) return true;
    return twins_ && (&shard == roster_.shard(*shard.shard) || twins_->Protects(*shard.shard));
  });
}

bool Coordinator::IsSafe(uint64_t step) const {
  if (!stepper_) return false;
  return (!twins_ || twins_->IsHeldElsewhere(step)) &&
         (!admission_.plan()->WorkersAreTwins() || replicas_->HasReached(step));
}

void Coordinator::DealTasks() {
  for (const Incarnation worker : board_.Deal(now(), blame_)) {
    if (!stepper_) initializer_ = worker;
    auditor_.OnDealt(now(), worker, board_.TaskOf(worker)->task);
    roster_.Find(worker)->task_step = step();
    orders_.Owe(worker);
  }
}

// Shards first: their commit is what the workers' next tasks wait for.
void Coordinator::FlushOrders() {
  bool stepped = stepper_ && stepper_->TakeNews();
  if (stepper_ && recovery_.Follow(*stepper_)) stepped = true;
  if (saver_.TakeNews() || stepped) {
    for (uint32_t index = 0; index < roster_.shards(); ++index) {
      const Member* shard = roster_.shard(index);
      if (shard == nullptr) continue;
      SendOrder(*shard);
      orders_.Forget(shard->id);
    }
  }
  for (const Incarnation id : board_.TakeNews()) orders_.Owe(id);
  for (const Incarnation id : orders_.TakeOwed()) {
    if (const Member* member = roster_.Find(id)) SendOrder(*member);
  }
}

void Coordinator::SendOrder(const Member& member) {
  proto::Order& order = orders_.Start(member.id, member.report_sequence);
  order.set_standing(proto::Order::MEMBER);
  if (end_.announced()) *order.mutable_ending() = end_.ending();
  if (const Assignment* assignment = board_.TaskOf(member.id)) {
    *order.mutable_task() = assignment->task;
    const bool withdrawn = assignment->task.has_batch() && !assignment->current();
    if (board_.IsExpired(*assignment) || withdrawn) order.mutable_task()->clear_kind();
    if (stepper_) stepper_->Describe(*order.mutable_task());
  }
  relay_.Describe(member.id, order);
  const proto::Standpoint* standpoint = recovery_.standpoint();
  if (replicas_ && !member.shard) replicas_->Describe(member.id, standpoint, order);
  recovery_.Describe(member, order);
  if (member.shard && stepper_ && &member == roster_.shard(*member.shard)) {
    if (twins_ && standpoint != nullptr) {
      *order.mutable_shard()->mutable_standpoint() = *standpoint;
      if (const Member* twin = roster_.twin(*member.shard))
        order.mutable_shard()->set_twin(twin->id);
    }
    stepper_->Describe(*order.mutable_shard());
    saver_.Describe(*order.mutable_shard());
    if (replicas_) replicas_->Describe(*order.mutable_shard());
  }
}

void Coordinator::WarnOfFault(const std::string& fault, bool is_error) {
  blame_.NoteFault(fault, is_error);
  outbox().Note("warning: " + fault);
}

void Coordinator::Convict(const Auditor::Conviction& conviction) {
  recovery_.TrustOnly(conviction.trusted_steps);
  // The first of these rolls back.
  for (const Verdict& verdict : conviction.verdicts) Dismiss(verdict);
  CHECK(!stepper_);
}

void Coordinator::Dismiss(const Verdict& verdict) {
  const Member* member = roster_.Find(verdict.id);
  if (member == nullptr || end_.settled()) return;
  const std::string fault = fmt::format(
      "{} was {} ({}): {}",
      member->shard ? "shard " + ShardLabel(*member->shard, member->replica) : member->name,
      member->shard ? "lost" : "evicted", ReasonName(verdict.reason), verdict.detail);
  blame_.NoteFault(fault, verdict.reason == Event::ERROR);
  // Only a worker that was wrong may not return as a new incarnation. A shard whose address never
  // answered will be no better after a restart.
  Roster::Dismissal dismissal = {
      FailedEnding(
          member->reachable ? Status::Dismissed(fault) : Status::Failed(fault),
          verdict.reason == Event::BAD_GRADIENT ? proto::Ending::REFUSED : proto::Ending::EVICTED),
      DescribeMember(*member), now()};
  dismissal.process.set_state(ReasonName(verdict.reason));
  dismissal.process.set_reason(verdict.reason);
  dismissal.process.set_detail(verdict.detail);
  if (verdict.convicted) dismissal.process.set_convicted(true);

  Event& event = outbox().Emit(member->shard ? Event::SHARD_LOST : Event::WORKER_EVICTED);
  event.set_reason(verdict.reason);
  event.set_detail(verdict.detail);
  if (!member->shard) {
    event.set_worker(member->name);
    return LoseWorker(*member, verdict, std::move(dismissal));
  }
  event.set_shard(*member->shard);
  event.set_replica(member->replica);
  LoseShard(*member, std::move(dismissal));
}

void Coordinator::LoseShard(const Member& shard, Roster::Dismissal dismissal) {
  const uint32_t index = *shard.shard;
  const bool served = &shard == roster_.shard(index);
  Remove(shard, std::move(dismissal));
  if (!served && stepper_) return EmitFailover(outbox(), index, step());
  recovery_.NoteLoss(index);
  if (!served || !recovery_.in_generation()) return;
  saver_.NoteLoss();
  Recover(/*with_twins=*/roster_.twin(index) != nullptr);
}

void Coordinator::LoseWorker(const Member& worker, const Verdict& verdict,
                             Roster::Dismissal dismissal) {
  const bool training =
      stepper_ ? saver_.saved() && !stepper_->done() : recovery_.standpoint() != nullptr;
  const bool contributed = training && board_.Contributed(worker.id, saver_.saved_step(), step());
  const bool touched_step =
      training && stepper_ && board_.Contributed(worker.id, step(), step() + 1);
  if (const Assignment* lost = board_.TaskOf(worker.id)) {
    const Blame::SliceRuling ruling =
        blame_.OnLoss(now(), *admission_.plan(), worker, *lost, verdict.reason);
    if (ruling == Blame::SliceRuling::kGuilty) {
      Stop(FailedEnding(Status::Failed(
          fmt::format("{} has brought down {} workers, the last of them {} ({}): {}",
                      DescribeSlice(*admission_.plan(), lost->task), blame_.Deaths(lost->task),
                      worker.name, ReasonName(verdict.reason), verdict.detail))));
    }
    if (stepper_ && ruling == Blame::SliceRuling::kSplit && lost->current())
      stepper_->VoidAttempt();
    if (stepper_) stepper_->Revoke(*lost);
  } else if (replicas_ && IsOneOf(verdict.reason, Event::ERROR, Event::STALLED) &&
             replicas_->HoldsAllUp(worker.id) &&
             blame_.OnLossInDuty(*admission_.plan(), worker, step())) {
    Stop(FailedEnding(Status::Failed(fmt::format(
        "the workers' own update or state keeps failing at step {}, last on {} ({}): {}", step(),
        worker.name, ReasonName(verdict.reason), verdict.detail))));
  }
  Remove(worker, std::move(dismissal));
  if (!training || !end_.open()) return;

  const Blame::Remedy remedy = blame_.ChooseRemedy(job().faults(), verdict.reason, contributed);
  if (remedy == Blame::Remedy::kRollBack) return RollBack();
  if (remedy == Blame::Remedy::kRedoStepAndSave) saver_.SaveSoon();
  if (remedy != Blame::Remedy::kNone && touched_step) stepper_->VoidAttempt();
}

void Coordinator::Remove(const Member& member, Roster::Dismissal dismissal) {
  const Incarnation id = member.id;
  const bool initializing = recovery_.phase() == RecoveryPhase::kLoading &&
                            board_.TaskOf(id) != nullptr && board_.TaskOf(id)->current();
  *orders_.Start(id, member.report_sequence).mutable_ending() = dismissal.ending;
  if (!member.shard) {
    board_.RemoveWorker(id);
    auditor_.RemoveWorker(id);
    blame_.OnRemoval(id);
    if (replicas_) replicas_->RemoveWorker(id);
  }
  roster_.Dismiss(id, std::move(dismissal));
  // Part of its initial weights may have arrived, and the next worker's may differ.
  if (initializing) RollBack();
}

void Coordinator::RollBack(const std::optional<Verdict>& accuser) {
  recovery_.GiveUpSteps();
  EndGeneration(/*with_twins=*/false);
  FindStart(accuser, accuser ? std::optional(saver_.saved_step()) : std::nullopt, false);
}

void Coordinator::Recover(bool with_twins) {
  EndGeneration(with_twins);
  if (!with_twins) FindStart(std::nullopt, std::nullopt, false);
}

void Coordinator::EndGeneration(bool with_twins) {
  CHECK(!end_.settled());
  if (recovery_.in_generation()) progress_.OnRecovery();
  twins_.reset();
  replicas_.reset();
  stepper_.reset();
  recovery_.Begin(with_twins);
  board_.EndGeneration();
  orders_.OweAll(roster_);
}

// This queues behind a save that is being published, and so finds it.
void Coordinator::FindStart(const std::optional<Verdict>& accuser, std::optional<uint64_t> damaged,
                            bool warned) {
  outbox().OnDisk(
      kForegroundLane,
      [store = store_, damaged, trusted = recovery_.trusted_steps(),
       rollbacks = recovery_.rollbacks()] { return store->FindStart(damaged, trusted, rollbacks); },
      [this, accuser, damaged, warned, number = recovery_.number()](RunStore::Start start) {
        for (std::string& note : start.notes) outbox().Note(std::move(note));
        if (number != recovery_.number() || end_.settled()) return;
        if (start.outage && end_.open()) {
          if (!warned && !start.status.ok())
            WarnOfFault("waiting for the store: " + start.status.message(), /*is_error=*/true);
          return FindStart(accuser, damaged, true);
        }
        if (start.false_alarm) Dismiss(*accuser);
        if (!admission_.open() && HasFinished(start.record, job())) {
          end_.AnnounceEarlierFinish(now());
        } else if (const Status adopted = recovery_.Adopt(start); !adopted.ok()) {
          End(FailedEnding(adopted));
        }
      });
}

void Coordinator::Stop(proto::Ending ending) {
  if (!end_.open()) return;
  end_.Stop(now(), std::move(ending));
  board_.Close();
}

void Coordinator::Settle(proto::Ending ending) {
  ending.set_step(stepper_ ? step() : saver_.saved_step());
  // Every member prints it, and it may quote a worker.
  if (ending.has_failure())
    ending.mutable_failure()->set_message(Printable(ending.failure().message()));
  end_.Settle(now(), std::move(ending));
  board_.Close();
  saver_.Abandon();
  twins_.reset();  // Shards may now leave.
}

void Coordinator::End(proto::Ending ending) {
  Settle(std::move(ending));
  // A job that was refused leaves the run as it found it.
  if (!admission_.open()) return end_.OnRecorded({});

  std::optional<proto::RunRecord::Finished> finished;
  if (end_.ending().kind() == proto::Ending::FINISHED) {
    idle_steps_.OnFinish();
    auditor_.OnFinish(stepper_->state());
    finished = DescribeFinish();
  }
  outbox().OnDisk(
      kForegroundLane, [store = store_, finished] { return store->NoteEnded(finished); },
      [this](const Status& recorded) { end_.OnRecorded(recorded); });
}

proto::RunRecord::Finished Coordinator::DescribeFinish() const {
  proto::RunRecord::Finished finished;
  finished.set_step(step());
  finished.set_digest(saver_.saved()->digest);
  *finished.mutable_job() = job();
  const Plan& plan = *admission_.plan();
  finished.set_samples(plan.model.samples());
  if (step() < plan.batching.total_steps() && !stepper_->waiting_for_files())
    finished.set_early(true);
  *finished.mutable_files() = plan.model.files();
  if (const auto& files = stepper_->state().files; plan.follows())
    finished.mutable_files()->Assign(files.begin(), files.end());
  finished.set_coordinator(incarnation_);
  if (plan.model.has_settings()) *finished.mutable_settings() = plan.model.settings();
  return finished;
}

}  // namespace pawl
