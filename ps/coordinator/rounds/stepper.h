#ifndef PAWL_PS_COORDINATOR_ROUNDS_STEPPER_H_
#define PAWL_PS_COORDINATOR_ROUNDS_STEPPER_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/math/evaluation.h"
#include "common/model/plan.h"
#include "common/protocol/machine.h"
#include "ps/checkpoint/format/train_state.h"
#include "ps/coordinator/members/roster.h"
#include "ps/coordinator/rounds/file_feed.h"
#include "ps/coordinator/rounds/rounds.h"
#include "ps/coordinator/rounds/step_times.h"

namespace pawl {

// Has the last word on a step that is ready to be committed.
class CommitGuard {
 public:
  enum class Ruling { kCommit, kWait, kTryAgain };

  virtual ~CommitGuard() = default;

  // Its round is on the board, and no task has been dealt.
  virtual void BeginAttempt(uint64_t step, uint32_t attempt) = 0;
  // Not for a step that is skipped.
  virtual Ruling Judge(Time now, const TrainState& state) = 0;
  virtual void OnCommit(Time now, TrainState& state) = 0;
};

// Takes one generation from step to step: it opens rounds, gathers their results, deals with NaN,
// and commits once the barrier is passed.
class Stepper {
 public:
  // Workers do not pre-sum at `troubled_step`. `standpoint` is empty unless it is the state's.
  Stepper(Outbox& outbox, const Timing& timing, TaskBoard& board, CommitGuard& guard,
          std::shared_ptr<const Plan> plan, TrainState state, std::optional<uint64_t> troubled_step,
          const proto::Standpoint& standpoint);

  const TrainState& state() const { return state_; }
  uint64_t step() const { return state_.step; }
  uint32_t attempt() const { return attempt_; }
  // The latest of this generation.
  const std::optional<proto::Commit>& commit() const { return commit_; }
  bool evaluated() const { return evaluated_; }
  bool evaluating() const { return stage_ == Stage::kEvaluating; }
  // With data.follow: whether it is between two files, and whether it has found none so far.
  bool surveying() const { return stage_ == Stage::kSurveying; }
  bool waiting_for_files() const { return feed_ && feed_->waiting(); }
  // Whether the last step and its evaluation are behind it.
  bool done() const { return stage_ == Stage::kDone; }
  // Whether training is over, though perhaps not its last evaluation.
  bool at_end() const;
  std::optional<double> loss() const { return loss_; }
  // Whether the latest commit had a gradient other than zero.
  bool trained() const { return trained_; }
  StepTimes& times() { return times_; }
  const StepTimes& times() const { return times_; }
  // Why the run cannot go on.
  const Status& failure() const { return failure_; }

  // With replicas: of the steps whose sums the shards keep, and then of this one.
  const std::deque<proto::StepRecord>& records() const { return records_; }

  // With data.follow, before the first Advance: see FileFeed::Replay.
  void Replay(std::vector<proto::DataFile> files) {
    if (feed_) feed_->Replay(std::move(files));
  }
  // Makes this step the last, as if the job had no more.
  void EndEarly();

  // Takes the answer to a current task. Returns a verdict if it proves another worker wrong.
  std::optional<Verdict> OnResult(Time now, const Member& worker, const proto::Task& task,
                                  const proto::TaskResult& result);

  void OnComputed(Incarnation worker) { rounds_->OnComputed(worker); }
  void Advance(Time now);

  // Whether every slice of the attempt is in, so that only the shards are awaited.
  bool at_barrier() const {
    return skipping() || (stage_ == Stage::kTraining && rounds_->delivered());
  }
  bool IsReady(const Member& shard) const;
  bool AreShardsReady(const Roster& roster) const;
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
  // Adds where its streams are, or its files.
  void Describe(proto::Task& task) const;

 private:
  enum class Stage {
    kBetweenSteps,
    kEvaluating,
    kSurveying,
    kTraining,
    kSkipping,  // The step will be committed with no gradient.
    kDone,
  };
  friend bool MayFollow(Stage from, Stage to) {
    using enum Stage;
    if (from == kBetweenSteps) return IsOneOf(to, kEvaluating, kSurveying, kTraining, kDone);
    return from == kTraining ? IsOneOf(to, kSkipping, kBetweenSteps)
                             : from != kDone && to == kBetweenSteps;
  }

  struct Suspect {
    Incarnation worker = 0;
    std::string what;
  };

  bool skipping() const { return stage_ == Stage::kSkipping; }
  void BeginStep();
  bool IsEvaluationScheduled() const;
  void BeginEvaluation();
  void BeginTraining();
  void OnSurvey(Time now, const proto::TaskResult::Survey& survey);
  void OpenAttempt();
  void Follow(Rounds::Next next);
  // Returns whether every stream has ended, and with them the training.
  bool EndWithStreams();
  void LogStep(const proto::Commit& commit, double weight, double squared_norm);
  // This and EndEvaluation are the only places where the train state changes.
  void Commit(Time now);
  // `task` has that one slice.
  void OnNonfiniteSlice(const proto::Task& task, Suspect suspect, const std::string& name);
  // Returns whether a shard has named a slice.
  bool FollowCulprit(const Roster& roster);
  // Fails the run; or returns true, if the job says to skip.
  bool MaySkip(const std::string& cause);
  void EmitSkip(const std::string& cause);
  void SkipStep();
  void OnEvaluated(const proto::Task& task, const proto::TaskResult& result);
  void EndEvaluation();
  std::vector<double> SquaredNormsByOutput(const Roster& roster) const;
  MetricList StepMetrics() const;
  double SliceSize(uint32_t slice) const;
  double SliceWeight(uint32_t slice) const;
  // In slice order.
  double TotalWeight() const;

  Outbox& outbox_;
  TaskBoard& board_;
  CommitGuard& guard_;
  const std::shared_ptr<const Plan> plan_;
  std::unique_ptr<Rounds> rounds_;
  TrainState state_;
  std::optional<FileFeed> feed_;
  bool evaluated_;  // This step, even where that leaves no trace in the state.
  CheckedState<Stage> stage_;
  uint32_t attempt_ = 0;
  std::vector<SliceReport> results_;  // Of a step, by slice.
  Evaluation evaluation_;
  std::map<uint64_t, Suspect> suspects_;  // By the slice that was not finite.
  bool sum_overflowed_ = false;
  bool ended_early_ = false;
  std::deque<proto::StepRecord> records_;
  std::vector<uint64_t> revoked_tasks_;
  std::optional<proto::Commit> commit_;
  std::optional<double> loss_;
  bool trained_ = false;
  StepTimes times_;
  Status failure_;
  bool news_ = true;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_ROUNDS_STEPPER_H_
