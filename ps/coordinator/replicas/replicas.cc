#include "ps/coordinator/replicas/replicas.h"

#include <algorithm>

#include "common/base/strings.h"

namespace pawl {
namespace {

// A replica that keeps falling behind gets at most about this part of the run's time.
constexpr int kTimeForEachRestore = 10;
constexpr int kMostDoublings = 6;
// The replicas hear of a snapshot with their next update, and then have a step to prepare.
constexpr uint64_t kStepsOfNotice = 2;

}  // namespace

Replicas::Replicas(Time now, Outbox& outbox, const Timing& timing, const Roster& roster,
                   Orders& orders, TaskBoard& board, const Plan& plan, const Stepper& stepper,
                   std::optional<Incarnation> founder, const LivingStart* living)
    : outbox_(outbox),
      timing_(timing),
      roster_(roster),
      orders_(orders),
      board_(board),
      plan_(plan),
      stepper_(stepper),
      living_(living),
      began_(now),
      first_step_(moment().step),
      founder_(founder),
      told_(moment()),
      oldest_step_(living != nullptr ? living->oldest_step : moment().step) {
  if (living == nullptr) snapshot_ = Stored{0, moment()};
  for (const auto& [id, member] : roster_.members()) {
    if (!member.shard) AddWorker(now, id);
  }
}

void Replicas::AddWorker(Time now, Incarnation worker) {
  replicas_[worker].idle = now;
  board_.SetLagging(worker, true);
}

void Replicas::RemoveWorker(Incarnation worker) {
  replicas_.erase(worker);
  if (round_) round_->Remove(worker);
  if (upload_ && upload_->worker == worker) upload_.reset();
}

void Replicas::OnReport(Time now, Incarnation worker, const proto::WorkerReport& outer) {
  if (!outer.has_replica()) return;
  const proto::ReplicaReport& report = outer.replica();
  Replica& replica = replicas_.at(worker);
  replica.reported = now;
  if (replica.stage == Stage::kLacking) return;
  if (outer.has_waiting_task() && !outer.has_silent_shard()) replica.advanced = now;
  const Moment reached = Moment::Of(report.moment());
  if (report.restored() != replica.restore.number() || reached > moment()) return;
  if (replica.stage == Stage::kRestoring || reached > replica.moment) replica.advanced = now;
  if (replica.stage == Stage::kRestoring) replica.stage.Become(Stage::kCatchingUp);
  replica.has_updated = replica.has_updated || reached.step > replica.moment.step;
  replica.moment = reached;
  stop_requested_ = stop_requested_ || report.stop();

  if (!round_ || report.taken() != round_->id()) return;
  if (!round_->HasCopy(worker)) {
    round_->Add(now, worker, {report.hashes().begin(), report.hashes().end()});
    advanced_ = replica.advanced = now;
  }
  if (!upload_ || upload_->worker != worker) return;
  advanced_ = std::max(advanced_, replica.advanced);
  if (report.uploaded() != latest_upload_) return;
  snapshot_ = {latest_upload_, round_->moment()};
  // One that went on beside the steps says little about how long an upload takes.
  const Duration copying = *round_->first_copy() - round_->began();
  round_time_ = round_->moment() == moment() ? now - round_->began() : 2 * copying;
  founder_.reset();
  EndRound();
}

void Replicas::Advance(Time now) {
  if (std::exchange(told_, moment()) != moment()) {
    for (const auto& [id, replica] : replicas_) orders_.Owe(id);
  }
  ReleaseSums(now);
  for (auto& [id, replica] : replicas_) Review(now, id, replica);
  BeginRoundIfDue(now);
  if (round_) AdvanceRound(now);
  save_waits_ = false;
  for (const auto& [id, replica] : replicas_) board_.SetLagging(id, !IsInStep(replica));
}

// The shards keep more while a replica is joining, so that the run seldom has to wait for it.
void Replicas::ReleaseSums(Time now) {
  const auto before = [&](uint64_t steps) {
    return moment().step - std::min(moment().step, steps);
  };
  uint64_t needed = before(plan_.kept_sums);
  for (const auto& [id, replica] : replicas_) {
    if (IsJoining(now, id, replica) || (replica.stage == Stage::kFollowing && !replica.warm))
      needed = std::min(needed, replica.moment.step);
    // It is about to restore the snapshot that was taken for it.
    if (replica.stage == Stage::kLacking && IsInReach(snapshot_) && IsHeard(now, id))
      needed = std::min(needed, snapshot_->moment.step);
  }
  if (round_) needed = std::min(needed, round_->moment().step);
  oldest_step_ = std::max({oldest_step_, needed, before(plan_.most_kept_sums)});
}

void Replicas::Review(Time now, Incarnation id, Replica& replica) {
  if (replica.stage == Stage::kCatchingUp && replica.moment.step == moment().step) {
    replica.stage.Become(Stage::kFollowing);
    replica.awaited = false;
    replica.cost = now - replica.began + round_time_;
  }
  replica.warm = replica.warm || (board_.HasTrained(id) && replica.moment.step == moment().step);
  const bool replaced = replica.stage == Stage::kRestoring && !replica.restore.keep() &&
                        (!snapshot_ || snapshot_->id != replica.restore.snapshot());
  if (replica.stage != Stage::kLacking && (replaced || !IsInReach(replica.moment.step))) {
    if (replica.stage != Stage::kFollowing) {
      replica.falls = std::min(replica.falls + 1, kMostDoublings);
      replica.cost = now - replica.began + round_time_;
    }
    replica.next_snapshot = now + kTimeForEachRestore * replica.cost;
    replica.stage.Become(Stage::kLacking);
  }
  const Assignment* task = board_.TaskOf(id);
  if (task != nullptr && task->current()) replica.worked = worked_ = now;
  const bool uploads = upload_ && upload_->worker == id;
  if (task != nullptr && round_ && (uploads || !round_->first_copy())) task_in_the_way_ = now;
  if (!HasWork(id, replica) || task != nullptr ||
      roster_.members().at(id).heartbeat.activity() == proto::PAUSED ||
      roster_.IsAnyShardSilent(now)) {
    replica.idle = now;
  }
  if (replica.stage != Stage::kLacking) {
    replica.awaited =
        IsJoining(now, id, replica) &&
        (replica.awaited || moment().step - replica.moment.step == plan_.most_kept_sums);
    return;
  }
  replica.awaited = false;
  if (Keep(now, id, replica) || !replica.reported || now - *replica.reported > timing_.grace)
    return;
  if (founder_) {
    if (!replicas_.contains(*founder_) || (!any() && now - began_ > Patience())) founder_ = id;
    if (founder_ == id && snapshot_) Restore(now, id, replica);
    return;
  }
  // A round is about to replace the snapshot, and should not have to wait for this replica.
  if (round_ && any()) return;
  // A run that has no task out may be waiting for this very worker.
  if (now < replica.next_snapshot && !IsRunIdle(now)) return;
  if (IsInReach(snapshot_)) {
    Restore(now, id, replica);
  } else if (!wanted_at_) {
    wanted_at_ = moment().step + kStepsOfNotice;
  }
}

void Replicas::Restore(Time now, Incarnation id, Replica& replica) {
  replica.restore.Clear();
  replica.restore.set_snapshot(snapshot_->id);
  if (moment().step > first_step_) board_.ExpectSlowStart(id);
  BeginRestoring(now, id, replica, snapshot_->moment);
}

bool Replicas::Keep(Time now, Incarnation id, Replica& replica) {
  const Member& worker = roster_.members().at(id);
  // In an earlier generation, it has yet to tell where its replica has come to.
  if (living_ == nullptr || LeadsTo(worker.generation, living_->standpoint)) return false;
  const std::optional<proto::KeptReplica>& kept = worker.kept;
  if (replica.restore.has_number() || !kept || !CanGoOn(*kept, *living_) ||
      !IsInReach(kept->moment().step())) {
    return false;
  }
  replica.restore.set_keep(true);
  BeginRestoring(now, id, replica, Moment::Of(kept->moment()));
  return true;
}

void Replicas::BeginRestoring(Time now, Incarnation id, Replica& replica, Moment from) {
  replica.stage.Become(Stage::kRestoring);
  replica.restore.set_number(++numbers_);
  replica.moment = from;
  replica.moment.Describe(*replica.restore.mutable_moment());
  replica.began = replica.advanced = now;
  replica.awaited = moment().step - replica.moment.step == plan_.most_kept_sums;
  orders_.Owe(id);
}

void Replicas::BeginRoundIfDue(Time now) {
  const auto lacks = [](const auto& entry) { return entry.second.stage == Stage::kLacking; };
  if (round_ || !any() || std::ranges::none_of(replicas_, lacks)) wanted_at_.reset();
  const bool due = save_waits_ || (wanted_at_ && (moment().step >= *wanted_at_ || IsRunIdle(now)));
  if (!due || round_ || !any()) return;
  wanted_at_.reset();
  round_.emplace(now, ++numbers_, moment(), count());
  orders_.OweAll(roster_);
}

void Replicas::AdvanceRound(Time now) {
  if (!any()) return EndRound();
  const bool at_last_sum = moment().step - round_->moment().step == plan_.most_kept_sums;
  if ((save_waits_ || at_last_sum || IsRunIdle(now)) && round_->MakeUrgent())
    orders_.OweAll(roster_);
  if (!round_->decided()) {
    if (!MayDecide(now)) return;
    std::vector<Incarnation> by_seniority;
    by_seniority.reserve(replicas_.size());
    for (const auto& [id, replica] : replicas_) by_seniority.push_back(id);
    std::ranges::sort(by_seniority, {},
                      [&](Incarnation id) { return replicas_.at(id).restore.number(); });
    round_->Decide(by_seniority);
    if (!round_->decided()) return EndRound();
  }
  DropThoseThatDiffer();
  const std::vector<Incarnation> candidates = round_->Agreeing();
  if (candidates.empty()) return EndRound();
  const auto is_downloading = [&](const auto& entry) {
    return entry.second.stage == Stage::kRestoring && IsJoining(now, entry.first, entry.second);
  };
  // The step that has had the copy to wait for is spared the upload's traffic.
  if (!round_->urgent() && round_->moment().step == moment().step) return;
  if (std::ranges::none_of(replicas_, is_downloading)) ChooseUploader(now, candidates);
}

// The step waits anyway for a replica that has one of its tasks. That replica then needs its turn.
bool Replicas::MayDecide(Time now) const {
  const std::optional<Time> first = round_->first_copy();
  if (!first) return false;
  const Duration patience = std::max(Patience(), 2 * (*first - round_->began()));
  return std::ranges::none_of(replicas_, [&](const auto& entry) {
    const auto& [id, replica] = entry;
    return IsInStep(replica) && !round_->HasCopy(id) && IsHeard(now, id) &&
           now - std::max({*first, replica.advanced, replica.worked}) <= patience;
  });
}

void Replicas::DropThoseThatDiffer() {
  const std::vector<Incarnation> differing = round_->Differing();
  if (differing.empty()) return;
  const auto names = [&](const std::vector<Incarnation>& workers) {
    std::vector<std::string> listed;
    listed.reserve(workers.size());
    for (const Incarnation id : workers) listed.push_back(NameOf(id));
    std::ranges::sort(listed);
    return listed;
  };
  const std::vector<Incarnation> agreeing = round_->Agreeing();
  const size_t index = round_->FirstDifference(differing.front());
  const std::string tensor = index < plan_.rules.size() ? plan_.OutputName(index) : "";
  proto::Event& event = outbox_.Emit(proto::Event::REPLICA_DIFFERS);
  event.set_step(round_->moment().step);
  for (const std::string& name : names(differing)) event.add_workers(name);
  event.set_tensor(tensor);
  event.set_detail(fmt::format(
      "at step {}, {} is not the same on {} as on {}{}. The first will reload the second's. The "
      "usual "
      "causes are an update that uses something outside the model and its `state`, other "
      "arithmetic, and a faulty device; a fault can now change the result",
      event.step(), tensor.empty() ? "the state" : fmt::format("'{}'", tensor),
      ListFew(names(differing)),
      agreeing.empty() ? "a worker that has gone" : ListFew(names(agreeing)),
      agreeing.size() > differing.size() ? "" : ", and neither side is a majority"));
  for (const Incarnation id : differing) {
    round_->Remove(id);
    replicas_.at(id).stage.Become(Stage::kLacking);
  }
}

void Replicas::ChooseUploader(Time now, const std::vector<Incarnation>& candidates) {
  if (upload_ && IsHeard(now, upload_->worker) &&
      (!round_->urgent() || now - advanced_ <= upload_->patience)) {
    return;
  }
  const auto rank = [&](Incarnation id) {
    const Assignment* task = board_.TaskOf(id);
    return std::tuple(!IsHeard(now, id), upload_ && upload_->worker == id, task != nullptr,
                      task != nullptr && !task->current());
  };
  const Incarnation chosen = std::ranges::min(candidates, {}, rank);
  if (upload_ && (upload_->worker == chosen || !IsHeard(now, chosen))) return;
  upload_ = {chosen, upload_ ? std::min(2 * upload_->patience, timing_.stall_timeout) : Patience()};
  latest_upload_ = ++numbers_;
  snapshot_.reset();
  advanced_ = now;
  orders_.OweAll(roster_);
}

void Replicas::EndRound() {
  round_.reset();
  upload_.reset();
  for (const auto& [id, replica] : replicas_) orders_.Owe(id);
}

std::vector<Verdict> Replicas::Check(Time now) const {
  std::vector<Verdict> stalled;
  for (const auto& [id, replica] : replicas_) {
    const Member& worker = roster_.members().at(id);
    const Time since = std::max(replica.advanced, replica.idle);
    // At the end nobody has a task, whose deadline would grow with each try.
    const Duration limit = replica.has_updated && !stepper_.at_end()
                               ? std::max(board_.UsualDeadline(proto::Task::TRAIN), 5 * round_time_)
                               : timing_.startup_timeout;
    if (!HasWork(id, replica) || !roster_.IsOverdue(now, worker, since + limit)) continue;
    stalled.push_back(
        {id, proto::Event::STALLED,
         fmt::format("its replica has stood at step {} for {}, and it is {}", replica.moment.step,
                     FormatDuration(now - since), ActivityName(worker.heartbeat))});
  }
  return stalled;
}

bool Replicas::prepared() const {
  return snapshot_ && !founder_ && !round_ && snapshot_->moment == moment();
}

bool Replicas::Prepare() {
  const bool ready = prepared();
  save_waits_ = !ready;
  return ready;
}

bool Replicas::Holds(Time now) const {
  return save_waits_ || IsRoundUrgent() || AwaitedJoiner(now);
}

std::string Replicas::WaitingFor(Time now) const {
  if (upload_ && IsRoundUrgent())
    return fmt::format("{} to upload a snapshot", NameOf(upload_->worker));
  if (const auto joiner = AwaitedJoiner(now)) return NameOf(*joiner) + " to catch up";
  if (IsRoundUrgent()) return "the workers to take a snapshot";
  const auto in_step = [&](const auto& entry) { return IsInStep(entry.second); };
  if (std::ranges::any_of(replicas_, in_step) || (replicas_.empty() && !stepper_.done())) return "";
  return "a worker to load the run's weights and state";
}

bool Replicas::HoldsAllUp(Incarnation worker) const {
  return HasWork(worker, replicas_.at(worker)) &&
         std::ranges::none_of(replicas_, [&](const auto& entry) {
           return IsInStep(entry.second) && !HasWork(entry.first, entry.second);
         });
}

bool Replicas::HasReached(uint64_t step) const {
  return std::ranges::any_of(replicas_, [&](const auto& entry) {
    return entry.second.stage >= Stage::kCatchingUp && entry.second.moment.step >= step;
  });
}

size_t Replicas::count() const {
  return std::ranges::count_if(
      replicas_, [](const auto& entry) { return entry.second.stage != Stage::kLacking; });
}

void Replicas::Describe(Incarnation worker, const proto::Standpoint* standpoint,
                        proto::Order& outer) const {
  const Replica& replica = replicas_.at(worker);
  proto::ReplicaOrder& order = *outer.mutable_replica();
  moment().Describe(*order.mutable_moment());
  if (replica.stage == Stage::kLacking) return;
  *order.mutable_restore() = replica.restore;
  if (standpoint != nullptr && (replica.stage == Stage::kRestoring || replica.moment < moment()))
    *order.mutable_standpoint() = *standpoint;
  if (wanted_at_) order.set_take_soon(true);
  for (const proto::StepRecord& record : stepper_.records()) {
    if (record.step() >= replica.moment.step) *order.add_records() = record;
  }
  if (!round_) return;
  order.mutable_take()->set_id(round_->id());
  order.mutable_take()->set_urgent(round_->urgent());
  order.mutable_take()->set_alone(round_->alone());
  round_->moment().Describe(*order.mutable_take()->mutable_moment());
  if (upload_ && upload_->worker == worker) order.mutable_take()->set_upload(latest_upload_);
}

void Replicas::Describe(proto::ShardOrder& order) const {
  order.set_snapshot(latest_upload_);
  order.set_oldest_step(oldest_step_);
}

bool Replicas::IsInStep(const Replica& replica) const {
  return replica.stage >= Stage::kCatchingUp && replica.moment.step + 1 >= moment().step;
}

bool Replicas::IsHeard(Time now, Incarnation id) const {
  const Member& worker = roster_.members().at(id);
  return !worker.disconnected && now - worker.heard <= timing_.grace;
}

bool Replicas::IsJoining(Time now, Incarnation id, const Replica& replica) const {
  return IsOneOf(replica.stage, Stage::kRestoring, Stage::kCatchingUp) && IsHeard(now, id) &&
         now - replica.advanced <= Patience() * (1 << replica.falls);
}

std::optional<Incarnation> Replicas::AwaitedJoiner(Time now) const {
  for (const auto& [id, replica] : replicas_) {
    if (replica.awaited && IsJoining(now, id, replica)) return id;
  }
  return std::nullopt;
}

bool Replicas::HasWork(Incarnation id, const Replica& replica) const {
  if (replica.stage == Stage::kLacking) return !replica.reported;
  return replica.stage == Stage::kRestoring || replica.moment < moment() ||
         (round_ && !round_->HasCopy(id)) || (upload_ && upload_->worker == id);
}

// For a replica that is silent in its own code, as while it loads a state.
Duration Replicas::Patience() const { return std::max(5 * timing_.grace, 4 * round_time_); }

}  // namespace pawl
