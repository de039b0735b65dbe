#ifndef PAWL_PS_COORDINATOR_ROUNDS_SYNC_ROUNDS_H_
#define PAWL_PS_COORDINATOR_ROUNDS_SYNC_ROUNDS_H_

#include <algorithm>
#include <cstdint>
#include <optional>

#include "common/model/plan.h"
#include "ps/coordinator/rounds/rounds.h"

namespace pawl {

// Step k is the sum of batch k's slices, which all workers compute from the same weights.
class SyncRounds final : public Rounds {
 public:
  // `board` and `plan` outlive it. Workers do not pre-sum at `troubled_step`.
  SyncRounds(TaskBoard& board, const Plan& plan, std::optional<uint64_t> troubled_step)
      : board_(board), plan_(plan), troubled_step_(troubled_step) {}

  uint32_t Open(uint64_t step, uint32_t attempt) override;
  bool OnDone(const proto::Task& /*task*/) override { return true; }
  Next Retry(uint64_t /*slice*/) override { return Next::kVoidAttempt; }
  Next GiveUp(uint64_t /*slice*/) override { return Next::kSkipStep; }
  void OnSkip() override { board_.Close(); }

  bool delivered() const override { return board_.complete(); }
  uint64_t batch() const override { return step_; }
  size_t workers() const override { return std::min<size_t>(board_.workers(), slices()); }
  bool WorkersCheck(uint32_t attempt) const override { return attempt > 0; }
  bool IsUnfinished(uint64_t /*slice*/) const override { return false; }
  proto::BatchPosition position() const override { return {}; }

 private:
  uint32_t slices() const { return plan_.batching.Slices(step_); }
  uint32_t PresumLevel() const;

  TaskBoard& board_;
  const Plan& plan_;
  const std::optional<uint64_t> troubled_step_;
  uint64_t step_ = 0;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_ROUNDS_SYNC_ROUNDS_H_
