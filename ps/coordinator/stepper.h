#ifndef PAWL_PS_COORDINATOR_STEPPER_H_
#define PAWL_PS_COORDINATOR_STEPPER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/plan.h"
#include "common/protocol/machine.h"
#include "common/ranking.h"
#include "ps/coordinator/roster.h"
#include "ps/coordinator/step_times.h"
#include "ps/coordinator/task_board.h"
#include "ps/coordinator/turns.h"

namespace pawl {

// Takes one generation from step to step: it opens rounds, gathers their results, deals with NaN,
// and commits once the barrier is passed.
class Stepper {
 public:
  // Workers do not pre-sum at `troubled_step`.
  Stepper(Outbox& outbox, const Timing& timing, TaskBoard& board, std::shared_ptr<const Plan> plan,
          uint64_t step, const proto::BatchPosition& position,
          std::optional<uint64_t> troubled_step);

  // The number of committed steps.
  uint64_t step() const { return step_; }
  // Empty in sync mode.
  proto::BatchPosition position() const {
    return turns_ ? turns_->position() : proto::BatchPosition();
  }
  bool evaluating() const { return evaluating_; }
  // Whether the last step and its evaluation are behind it.
  bool done() const { return step_ >= plan_->batching.total_steps() && !evaluating_; }
  std::optional<double> loss() const { return loss_; }
  // Whether the latest commit had a gradient other than zero.
  bool trained() const { return trained_; }
  StepTimes& times() { return times_; }
  const StepTimes& times() const { return times_; }
  // Why the run cannot go on.
  const Status& failure() const { return failure_; }

  // Takes the answer to a current task. Returns a verdict if it proves another worker wrong.
  std::optional<Verdict> OnResult(const Member& worker, const proto::Task& task,
                                  const proto::TaskResult& result);

  // In async mode: the worker's gradient waits for a turn.
  void OnComputed(Incarnation worker);
  // In async mode: ends a turn that has broken down, and begins the next.
  void TakeTurns(Time now);

  // Whether every slice of the attempt is in, so that only the shards are awaited.
  bool at_barrier() const {
    return !evaluating_ && (skipping_ || (turns_ ? turns_->delivered() : board_.complete()));
  }
  bool IsReady(const Member& shard) const;
  // Commits the step if the shards are ready and the sum is finite, and returns its batch if it
  // did.
  std::optional<uint64_t> TryCommit(Time now, const Roster& roster);

  // Has the shards forget all that was pushed for this step.
  void VoidAttempt();
  // Has the shards refuse what more comes of this task.
  void Revoke(const Assignment& assignment);

  // Whether the shards' order has changed since the last call.
  bool TakeNews() { return std::exchange(news_, false); }
  void Describe(proto::ShardOrder& order) const;

 private:
  struct Suspect {
    Incarnation worker = 0;
    std::string what;
  };

  void BeginStep();
  void OpenRound();
  void OpenSlices();
  uint32_t PresumLevel(uint32_t slices) const;
  // `task` has that one slice.
  void OnNonfiniteSlice(const proto::Task& task, Suspect suspect, const std::string& name);
  // Returns whether a shard has named a slice.
  bool FollowCulprit(const Roster& roster);
  // Fails the run; or returns true, if the job says to skip.
  bool MaySkip(const std::string& cause);
  void SkipStep();
  void EndEvaluation();
  std::vector<double> SquaredNormsByOutput(const Roster& roster) const;
  void AddMeanMetrics(proto::Event& event) const;
  // While the step is at the barrier.
  uint64_t batch() const { return turns_ ? turns_->batch() : step_; }
  double SliceSize(uint32_t slice) const;
  double SliceWeight(uint32_t slice) const;
  // In slice order.
  double TotalWeight() const;

  Outbox& outbox_;
  TaskBoard& board_;
  const std::shared_ptr<const Plan> plan_;
  uint64_t step_;
  const std::optional<uint64_t> troubled_step_;
  std::optional<Turns> turns_;  // In async mode.
  uint32_t attempt_ = 0;
  bool evaluating_ = false;
  bool skipping_ = false;
  std::vector<proto::TaskResult::Slice> results_;  // By slice.
  Ranking ranking_;                                // Of an evaluation.
  std::map<uint64_t, Suspect>
      suspects_;  // By the slice that was not finite; in async mode, the batch.
  bool sum_overflowed_ = false;
  std::vector<uint64_t> revoked_tasks_;
  std::optional<proto::Commit> commit_;
  std::optional<double> loss_;
  bool trained_ = false;
  StepTimes times_;
  Status failure_;
  bool news_ = true;
};

// "slice 1 of step 12 (samples 7, 301, 44 and 125 more)"
std::string DescribeSlice(const Plan& plan, const proto::Task& task);

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_STEPPER_H_
