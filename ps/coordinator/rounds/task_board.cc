#include "ps/coordinator/rounds/task_board.h"

#include <algorithm>

namespace pawl {
namespace {

constexpr size_t kRecentTimes = 31;
constexpr size_t kMostHolders = 3;

}  // namespace

TaskBoard::TaskBoard(const Timing& timing, bool backup_tasks)
    : timing_(timing), backup_tasks_(backup_tasks) {}

void TaskBoard::AddWorker(Incarnation worker) {
  workers_[worker];
  idle_.insert(worker);
}

void TaskBoard::RemoveWorker(Incarnation worker) {
  if (const Assignment* assignment = TaskOf(worker)) Release(worker, *assignment);
  workers_.erase(worker);
  dry_runs_.erase(worker);
  idle_.erase(worker);
}

void TaskBoard::SetPresent(Incarnation id, bool present) {
  Worker& worker = workers_.at(id);
  worker.present = present;
  ReviewIdleness(id);
  // If nobody has taken its slice meanwhile, nobody need.
  if (present && worker.assignment && worker.assignment->current())
    pending_.erase(SliceOf(worker.assignment->task));
  if (present) return;
  // Only once: when many die together, the slice must not tour them and get the blame.
  if (worker.assignment && worker.assignment->current() && MayRepeat()) {
    const uint64_t slice = SliceOf(worker.assignment->task);
    if (slices_.at(slice).holders.size() == 1) pending_.insert(slice);
  }
}

void TaskBoard::SetLagging(Incarnation id, bool lagging) {
  if (std::exchange(workers_.at(id).lagging, lagging) != lagging) ReviewIdleness(id);
}

void TaskBoard::ReviewIdleness(Incarnation id) {
  if (const Worker& worker = workers_.at(id); worker.available() && !worker.assignment) {
    idle_.insert(id);
  } else {
    idle_.erase(id);
  }
}

// Two workers' initial weights may differ, and must not be mixed. A finale has side effects.
// A survey takes long only if it converts a file, and a second one would wait for that.
bool TaskBoard::MayRepeat() const {
  return !IsOneOf(round_.kind(), proto::Task::INITIALIZE, proto::Task::FINALE, proto::Task::SURVEY);
}

void TaskBoard::Open(const proto::Task& round, uint32_t slices) {
  Close();
  round_ = round;
  round_state_.Become(Round::kSlices);
  for (uint32_t slice = 0; slice < slices; ++slice) {
    slices_.emplace_hint(slices_.end(), slice, Slice());
    pending_.insert(pending_.end(), slice);
  }
}

void TaskBoard::Close() {
  if (!open()) return;
  for (auto& [id, worker] : workers_) {
    if (worker.assignment) Supersede(id, *worker.assignment);
    if (round_.kind() == proto::Task::TRAIN) {
      worker.favourites.swap(worker.finished);
      worker.finished.clear();
    }
  }
  round_state_.Become(Round::kClosed);
  slices_.clear();
  pending_.clear();
  dry_runs_.clear();
  slow_starts_.clear();
  pushers_.clear();
}

void TaskBoard::EndGeneration() {
  Close();
  last_expired_id_ = last_task_id_;
  for (const auto& [id, worker] : workers_) SetLagging(id, false);
}

void TaskBoard::ForgetSteps() {
  for (auto& [id, worker] : workers_) worker.steps = {};
}

void TaskBoard::Avoid(uint64_t slice, Incarnation worker) {
  if (const auto found = slices_.find(slice); found != slices_.end())
    found->second.avoided = worker;
}

void TaskBoard::Favour(Incarnation favoured) {
  for (auto& [id, worker] : workers_) worker.favourites.assign(id == favoured ? 1 : 0, 0);
}

void TaskBoard::RequestDryRun(Incarnation worker, uint64_t slice) {
  CHECK(round_state_ == Round::kSlices);
  dry_runs_.emplace(worker, slice);
}

void TaskBoard::OpenBatches(uint64_t step, uint64_t oldest_step) {
  if (round_state_ != Round::kBatches) {
    Close();
    round_state_.Become(Round::kBatches);
    round_.Clear();
    round_.set_kind(proto::Task::TRAIN);
  }
  round_.set_step(step);
  for (auto& [id, worker] : workers_) {
    if (!worker.assignment || worker.assignment->task.step() >= oldest_step) continue;
    Release(id, *worker.assignment);
    Supersede(id, *worker.assignment);
  }
}

void TaskBoard::Offer(uint64_t batch) {
  if (round_state_ == Round::kBatches && slices_.try_emplace(batch).second) pending_.insert(batch);
}

void TaskBoard::Withdraw(uint64_t batch, TaskStanding why) {
  const auto withdrawn = slices_.extract(batch);
  if (withdrawn.empty()) return;
  pending_.erase(batch);
  for (const Incarnation holder : withdrawn.mapped().holders) {
    if (Assignment* assignment = TaskOf(holder)) Supersede(holder, *assignment, why);
  }
}

bool TaskBoard::NoteComputed(Incarnation worker) {
  Assignment& assignment = *TaskOf(worker);
  if (!assignment.task.has_batch() || assignment.work != Work::kComputing) return false;
  assignment.work.Become(Work::kComputed);
  if (!assignment.current()) news_.push_back(worker);
  return assignment.current();
}

void TaskBoard::GiveTurn(Incarnation worker, uint64_t step, uint32_t attempt) {
  CHECK(TaskOf(worker)->current());
  TaskOf(worker)->work.Become(Work::kInTurn);
  proto::Task::Turn& turn = *TaskOf(worker)->task.mutable_turn();
  turn.set_step(step);
  turn.set_attempt(attempt);
  NoteStep(worker, step);
  news_.push_back(worker);
}

std::vector<Incarnation> TaskBoard::Deal(Time now, const DealingAdvice& advice) {
  std::vector<Incarnation> dealt;
  const auto deal_from = [&](const auto& candidates_of) {
    for (auto next = idle_.begin(); next != idle_.end() && !pending_.empty();) {
      const Incarnation id = *next++;
      const auto& candidates = candidates_of(id);
      const auto slice = std::ranges::find_if(
          candidates, [&](uint64_t slice) { return MayTake(id, slice, advice); });
      if (slice == candidates.end()) continue;
      Hand(now, id, *slice, advice);
      dealt.push_back(id);
    }
  };
  deal_from([&](Incarnation id) -> const auto& { return workers_.at(id).favourites; });
  deal_from([&](Incarnation /*id*/) -> const auto& { return pending_; });
  // These come last, since a backup is only worth the time of a worker that has nothing else.
  std::erase_if(slow_starts_, [&](uint64_t slice) {
    if (!slices_.contains(slice) || slices_.at(slice).holders.size() != 1) return true;
    const auto backer = std::ranges::find_if(idle_, [&](Incarnation id) {
      return HasTrained(id) && id != slices_.at(slice).avoided &&
             advice.Rank(id, TaskFor(slice)) == 0;
    });
    if (backer == idle_.end()) return false;
    Hand(now, dealt.emplace_back(*backer), slice, advice);
    return true;
  });
  std::erase_if(dry_runs_, [&](const auto& wanted) {
    if (!IsIdle(wanted.first)) return false;
    HandDryRun(now, dealt.emplace_back(wanted.first), wanted.second);
    return true;
  });
  if (round_state_ != Round::kSlices || round_.kind() != proto::Task::TRAIN) return dealt;
  for (const Incarnation id : advice.OnTrial()) {
    if (IsIdle(id)) HandDryRun(now, dealt.emplace_back(id), 0);
  }
  return dealt;
}

void TaskBoard::OfferBackups(Time now) {
  if (!backup_tasks_ || idle_.empty() || !open() || !MayRepeat()) return;
  const std::optional<Duration> median = Median(round_.kind());
  if (!median) return;
  const Duration overdue = std::max((int64_t{3} << round_.level()) * *median, timing_.beat);
  // Until half the workers have finished a task, the median is that of the luckiest. On a congested
  // link the others are not late, and backups would only add to their traffic.
  const bool early =
      2 * recent_times_[round_.kind()].size() < std::min(workers_.size(), kRecentTimes);
  for (const auto& [id, worker] : workers_) {
    if (!worker.assignment || !worker.assignment->current() ||
        worker.assignment->work != Work::kComputing)
      continue;
    const Time waited_until = worker.assignment->clock_start;
    if (early && waited_until - worker.assignment->handed > timing_.redial_after &&
        now - waited_until <= timing_.redial_after)
      continue;
    const uint64_t index = SliceOf(worker.assignment->task);
    const Slice& slice = slices_.at(index);
    if (slice.holders.size() < kMostHolders && now - slice.handed > overdue) pending_.insert(index);
  }
}

void TaskBoard::OnReport(Time now, Incarnation worker, const proto::WorkerReport& report) {
  Assignment* assignment = TaskOf(worker);
  if (assignment == nullptr) return;
  const uint64_t task = assignment->task.id();
  if (report.waiting_task() == task) assignment->clock_start = now;
  if (report.advancing_task() == task && report.slices_computed() > assignment->slices_computed) {
    assignment->slices_computed = report.slices_computed();
    assignment->longest_slice = std::max(assignment->longest_slice, now - assignment->slice_began);
    assignment->slice_began = assignment->clock_start = now;
  }
  // Time spent in the queue is not the worker's doing.
  if (report.computed_task() == task && assignment->work != Work::kInTurn)
    assignment->slice_began = now;
  if (report.pushing().task() == task && !assignment->pushing && assignment->current()) {
    assignment->pushing = report.pushing();
    assignment->push_began = now;
    pushers_.push_back(worker);
  }
}

std::vector<std::pair<Incarnation, proto::TaskResult>> TaskBoard::TakePushed(Time now) {
  std::vector<std::pair<Incarnation, proto::TaskResult>> results;
  for (const Incarnation worker : std::exchange(pushers_, {})) {
    const Assignment* assignment = TaskOf(worker);
    if (assignment == nullptr || !assignment->pushing || !assignment->current()) continue;
    // With a backup, only the acknowledgements tell whose gradient has arrived.
    if (slices_.at(SliceOf(assignment->task)).holders.size() > 1) continue;
    proto::TaskResult& result = results.emplace_back(worker, *assignment->pushing).second;
    result.set_outcome(proto::TaskResult::DONE);
    result.set_push_seconds(result.push_seconds() +
                            static_cast<float>(ToSeconds(now - assignment->push_began)));
  }
  return results;
}

std::optional<Assignment> TaskBoard::Answer(Time now, Incarnation id, uint64_t task, bool done) {
  Worker& worker = workers_.at(id);
  if (!worker.assignment || worker.assignment->task.id() != task) return std::nullopt;
  std::optional<Assignment> answered = std::exchange(worker.assignment, std::nullopt);
  ReviewIdleness(id);
  const proto::Task::Kind kind = answered->task.kind();
  worker.has_answered[kind] = worker.has_answered[kind] || done;
  const Duration longest = std::max(answered->longest_slice, now - answered->slice_began);
  if (done && answered->stalls > 0 && longest > UsualDeadline(kind))
    learnt_deadlines_[kind] = std::min(2 * longest, timing_.startup_timeout);
  if (!done || !answered->current()) {
    Release(id, *answered);
    return answered;
  }

  std::deque<Duration>& times = recent_times_[kind];
  // A report during a long push counts the last slice too.
  times.push_back((now - answered->handed) / std::min(int64_t{answered->slices_computed} + 1,
                                                      int64_t{1} << answered->task.level()));
  if (times.size() > kRecentTimes) times.pop_front();

  const uint64_t index = SliceOf(answered->task);
  if (kind == proto::Task::TRAIN && round_state_ == Round::kSlices)
    worker.finished.push_back(index);
  Withdraw(index, TaskStanding::kBeaten);
  return answered;
}

Assignment* TaskBoard::TaskOf(Incarnation worker) {
  return const_cast<Assignment*>(std::as_const(*this).TaskOf(worker));
}

const Assignment* TaskBoard::TaskOf(Incarnation worker) const {
  const auto found = workers_.find(worker);
  if (found == workers_.end() || !found->second.assignment) return nullptr;
  return &*found->second.assignment;
}

bool TaskBoard::IsOut(proto::Task::Kind kind) const {
  return std::ranges::any_of(workers_, [&](const auto& entry) {
    return entry.second.assignment && entry.second.assignment->task.kind() == kind;
  });
}

bool TaskBoard::Contributed(Incarnation worker, uint64_t from, uint64_t to) const {
  return std::ranges::any_of(workers_.at(worker).steps, [&](std::optional<uint64_t> step) {
    return step && *step >= from && *step < to;
  });
}

Duration TaskBoard::Deadline(const Assignment& assignment) const {
  return std::max(UsualDeadline(assignment.task.kind()), assignment.least_deadline);
}

Duration TaskBoard::UsualDeadline(proto::Task::Kind kind) const {
  return std::max(
      {timing_.stall_timeout, learnt_deadlines_[kind], 5 * Median(kind).value_or(Duration())});
}

Duration TaskBoard::WarningAge(const Assignment& assignment) const {
  return std::max(timing_.stall_warning, 2 * Median(assignment.task.kind()).value_or(Duration()));
}

proto::Task TaskBoard::TaskFor(uint64_t slice) const {
  proto::Task task = round_;
  if (round_state_ == Round::kBatches) {
    task.set_batch(slice);
  } else {
    task.set_slice(static_cast<uint32_t>(slice));
  }
  return task;
}

bool TaskBoard::MayTake(Incarnation worker, uint64_t slice, const DealingAdvice& advice) const {
  if (!pending_.contains(slice)) return false;
  const Incarnation avoided = slices_.at(slice).avoided;
  if (avoided == worker && workers_.size() > 1) return false;
  const proto::Task task = TaskFor(slice);
  const int rank = advice.Rank(worker, task);
  // One that has the slice already may be the reason why it is dealt again.
  const std::vector<Incarnation>& holders = slices_.at(slice).holders;
  return rank == 0 || std::ranges::none_of(workers_, [&](const auto& entry) {
           const auto& [id, other] = entry;
           return other.available() && id != avoided && std::ranges::count(holders, id) == 0 &&
                  advice.Rank(id, task) < rank;
         });
}

Assignment& TaskBoard::Assign(Time now, Incarnation id, uint64_t slice) {
  Worker& worker = workers_.at(id);
  CHECK(open() && worker.available() && !worker.assignment);
  Assignment& assignment = worker.assignment.emplace(Assignment{TaskFor(slice), now, now, now});
  assignment.task.set_id(++last_task_id_);
  if (!worker.has_answered[round_.kind()]) assignment.least_deadline = timing_.startup_timeout;
  idle_.erase(id);
  return assignment;
}

void TaskBoard::Hand(Time now, Incarnation id, uint64_t slice, const DealingAdvice& advice) {
  Assignment& assignment = Assign(now, id, slice);
  // It may only be slow, as when a new shape is compiled.
  assignment.stalls = advice.Stalls(assignment.task);
  if (assignment.stalls > 0) {
    const Duration longer = (assignment.stalls == 1 ? 3 : 9) * UsualDeadline(round_.kind());
    assignment.least_deadline =
        std::max(assignment.least_deadline, std::min(longer, timing_.startup_timeout));
  }
  if (round_state_ == Round::kSlices && round_.kind() == proto::Task::TRAIN)
    NoteStep(id, round_.step());
  if (backup_tasks_ && round_.kind() == proto::Task::TRAIN && workers_.at(id).starts_slowly &&
      !HasTrained(id)) {
    slow_starts_.insert(slice);
  }
  pending_.erase(slice);
  slices_[slice].holders.push_back(id);
  slices_[slice].handed = now;
}

void TaskBoard::HandDryRun(Time now, Incarnation id, uint64_t slice) {
  Assignment& assignment = Assign(now, id, slice);
  assignment.task.set_audit(proto::Task::DRY_RUN);
  assignment.standing.Become(TaskStanding::kBeaten);
}

void TaskBoard::Supersede(Incarnation id, Assignment& assignment, TaskStanding why) {
  if (!assignment.current()) return;
  assignment.standing.Become(why);
  if (assignment.work != Work::kComputing) news_.push_back(id);
}

void TaskBoard::NoteStep(Incarnation id, uint64_t step) {
  Worker& worker = workers_.at(id);
  if (worker.steps[0] != step) worker.steps = {step, worker.steps[0]};
}

void TaskBoard::Release(Incarnation id, const Assignment& assignment) {
  if (!assignment.current()) return;
  std::vector<Incarnation>& holders = slices_.at(SliceOf(assignment.task)).holders;
  CHECK_EQ(std::erase(holders, id), 1U);
  // The initial weights never have two holders.
  const auto is_present = [&](Incarnation holder) { return workers_.at(holder).present; };
  if (std::ranges::none_of(holders, is_present)) pending_.insert(SliceOf(assignment.task));
}

std::optional<Duration> TaskBoard::Median(proto::Task::Kind kind) const {
  const std::deque<Duration>& recent = recent_times_[kind];
  if (recent.empty()) return std::nullopt;
  std::array<Duration, kRecentTimes> times;
  const auto end = std::ranges::copy(recent, times.begin()).out;
  const auto middle = times.begin() + static_cast<ptrdiff_t>(recent.size() / 2);
  std::nth_element(times.begin(), middle, end);
  return *middle;
}

}  // namespace pawl
