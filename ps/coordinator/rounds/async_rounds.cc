#include "ps/coordinator/rounds/async_rounds.h"

#include <algorithm>

namespace pawl {

AsyncRounds::AsyncRounds(TaskBoard& board, const Plan& plan, const Timing& timing,
                         const proto::BatchPosition& position)
    : board_(board),
      plan_(plan),
      timing_(timing),
      next_batch_(position.next()),
      unfinished_(position.unfinished().begin(), position.unfinished().end()) {}

proto::BatchPosition AsyncRounds::position() const {
  proto::BatchPosition position;
  position.set_next(next_batch_);
  position.mutable_unfinished()->Add(unfinished_.begin(), unfinished_.end());
  return position;
}

uint32_t AsyncRounds::Open(uint64_t step, uint32_t /*attempt*/) {
  const uint64_t total = plan_.batching.total_steps();
  const uint64_t staleness = plan_.job.train().max_staleness();
  // With more out at once, some would be sure to come too late.
  const uint64_t most =
      std::min(staleness, board_.workers() + uint64_t{plan_.job.cluster().workers()}) + 1;
  while (unfinished_.size() < most && next_batch_ < total) unfinished_.insert(next_batch_++);
  board_.OpenBatches(step, step - std::min(step, staleness));
  for (const uint64_t batch : unfinished_) {
    if (batch < total && !to_skip_.contains(batch)) board_.Offer(batch);
  }
  return 1;
}

void AsyncRounds::OnComputed(Incarnation worker) {
  if (board_.NoteComputed(worker)) waiting_.push_back({worker, board_.TaskOf(worker)->task.id()});
}

Rounds::Next AsyncRounds::GiveUp(uint64_t batch) {
  if (turn_ && turn_->batch == batch) return Next::kGoOn;
  board_.Withdraw(batch);
  to_skip_.insert(batch);
  return Next::kGoOn;
}

Rounds::Next AsyncRounds::Advance(Time now, uint64_t step, uint32_t attempt) {
  if (turn_) return IsBroken(now) ? Next::kVoidAttempt : Next::kGoOn;
  if (!to_skip_.empty()) {
    turn_ = {{}, *to_skip_.begin(), now, true};
    return Next::kSkipStep;
  }
  while (!waiting_.empty() && !turn_) {
    const Claim claim = waiting_.front();
    waiting_.pop_front();
    const Assignment* assignment = Current(claim);
    if (assignment == nullptr) continue;
    turn_ = {claim, assignment->task.batch(), now};
    board_.GiveTurn(claim.worker, step, attempt);
  }
  return Next::kGoOn;
}

bool AsyncRounds::OnDone(const proto::Task& task) {
  if (turn_ && turn_->claim.task == task.id()) return turn_->delivered = true;
  board_.Offer(task.batch());
  return false;
}

bool AsyncRounds::IsBroken(Time now) const {
  if (turn_->delivered) return false;
  return Current(turn_->claim) == nullptr || (plan_.job.faults().backup_tasks() && patience_ &&
                                              !waiting_.empty() && now - turn_->began > *patience_);
}

void AsyncRounds::OnVoid() {
  if (!turn_) return;
  // Pushes may have become slower, and must not be cancelled for ever.
  if (patience_) patience_ = std::min(2 * *patience_, timing_.give_up_after);
  board_.Withdraw(turn_->batch);
  board_.Offer(turn_->batch);
  turn_.reset();
}

void AsyncRounds::OnCommit(Time now) {
  if (to_skip_.erase(turn_->batch) == 0)
    patience_ = std::max(3 * (now - turn_->began), timing_.beat);
  CHECK_EQ(unfinished_.erase(turn_->batch), 1U);
  turn_.reset();
}

const Assignment* AsyncRounds::Current(Claim claim) const {
  const Assignment* assignment = board_.TaskOf(claim.worker);
  const bool same = assignment != nullptr && assignment->task.id() == claim.task;
  return same && assignment->current() ? assignment : nullptr;
}

}  // namespace pawl
