#ifndef PAWL_PS_COORDINATOR_ROUNDS_TASK_BOARD_H_
#define PAWL_PS_COORDINATOR_ROUNDS_TASK_BOARD_H_

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "common/base/checked_state.h"
#include "common/protocol/machine.h"

namespace pawl {

// Whether the run still wants a task.
enum class TaskStanding {
  kCurrent,     // Its round is open, and nobody has finished its slice.
  kSuperseded,  // Its round has closed, or its batch was taken back.
  kBeaten,      // Another worker finished its slice. A dry run is so from the start.
};
constexpr bool MayFollow(TaskStanding from, TaskStanding to) {
  return from == TaskStanding::kCurrent && to != from;
}

// How far a task has come. Only a batch of async mode leaves kComputing.
enum class Work { kComputing, kComputed, kInTurn };
constexpr bool MayFollow(Work from, Work to) {
  return to == (from == Work::kComputing ? Work::kComputed : Work::kInTurn) && to != from;
}

// A task in a worker's hands.
struct Assignment {
  bool current() const { return standing == TaskStanding::kCurrent; }
  bool awaits_turn() const { return current() && work == Work::kComputed; }

  proto::Task task;
  Time handed;
  Time slice_began;
  Time clock_start;  // Of its deadline, which does not run during a pause or a wait for a shard.
  Duration least_deadline{};  // Longer for a worker's first task of a kind.
  Duration longest_slice{};
  uint32_t slices_computed = 0;
  CheckedState<TaskStanding> standing;
  CheckedState<Work> work;
  int stalls = 0;  // Of those that had its slice before.
  bool warned = false;
  // Its result, if the gradient is on its way to the shards, and since when.
  std::optional<proto::TaskResult> pushing;
  Time push_began;
};

// The number by which the board knows the task's slice.
inline uint64_t SliceOf(const proto::Task& task) {
  return task.has_batch() ? task.batch() : task.slice();
}

// What lost workers have shown, for dealing. By default, nothing.
class DealingAdvice {
 public:
  virtual ~DealingAdvice() = default;

  // A task goes only to those present workers that have the lowest rank for it, busy or not.
  virtual int Rank(Incarnation /*worker*/, const proto::Task& /*task*/) const { return 0; }
  // How many workers in a row have been too slow for it.
  virtual int Stalls(const proto::Task& /*task*/) const { return 0; }
  // The workers that are to show in a dry run that they work.
  virtual std::set<Incarnation> OnTrial() const { return {}; }
};

// Deals the slices of a round to workers, one task to a worker at a time, and knows when a task is
// late. A round is one attempt at a step, one evaluation, or the push of the initial weights. In a
// round with a level, each "slice" here is a subtree of 2^level of the batch's. In async mode,
// training is one long round in which each "slice" is a batch.
class TaskBoard {
 public:
  TaskBoard(const Timing& timing, bool backup_tasks);

  void AddWorker(Incarnation worker);
  // Its slice goes back to be dealt again.
  void RemoveWorker(Incarnation worker);
  // A worker that seems to be gone gets no task, and its slice may go to another meanwhile.
  void SetPresent(Incarnation worker, bool present);
  // A replica gets no task while it lags. It keeps the one that it has.
  void SetLagging(Incarnation worker, bool lagging);
  // With backup tasks, its first training task is then overdue from the start.
  void ExpectSlowStart(Incarnation worker) { workers_.at(worker).starts_slowly = true; }

  // Supersedes every task that is out. `round` lacks only the id and the slice.
  void Open(const proto::Task& round, uint32_t slices);
  void Close();
  // Closes the round, and has every worker abandon its task.
  void EndGeneration();
  // The run has gone back to its checkpoint, so nobody has contributed.
  void ForgetSteps();
  // Keeps a slice of this round from a worker, unless there is no other.
  void Avoid(uint64_t slice, Incarnation worker);

  // Offers the round's first slice to this worker before any other.
  void Favour(Incarnation worker);

  // Has the round's tasks report hashes of what they push.
  void RequestHashes() { round_.set_audit(proto::Task::HASH); }
  // Once the worker is free, it computes this slice of the round, and pushes nothing.
  void RequestDryRun(Incarnation worker, uint64_t slice);

  // Opens the round of batches, or moves it on to `step`. Batches that were handed out before
  // `oldest_step` are dealt again.
  void OpenBatches(uint64_t step, uint64_t oldest_step);
  // Adds a batch to that round, unless it is there.
  void Offer(uint64_t batch);
  // Takes it out, and supersedes its tasks.
  void Withdraw(uint64_t batch, TaskStanding why = TaskStanding::kSuperseded);
  // Returns whether the worker's task has only now come to need a turn.
  bool NoteComputed(Incarnation worker);
  void GiveTurn(Incarnation worker, uint64_t step, uint32_t attempt);
  // The workers that were waiting for a turn, and have got one or are to give up.
  std::vector<Incarnation> TakeNews() { return std::exchange(news_, {}); }

  // Hands out what it can, and returns the workers that got a task.
  std::vector<Incarnation> Deal(Time now, const DealingAdvice& advice = {});
  // Makes overdue slices available to idle workers.
  void OfferBackups(Time now);

  // Restarts the clocks of the worker's task, as far as the report shows that it is not stuck.
  void OnReport(Time now, Incarnation worker, const proto::WorkerReport& report);
  // The results of the current tasks whose gradients have set out since the last call, as they are
  // if the shards have all of them by now.
  std::vector<std::pair<Incarnation, proto::TaskResult>> TakePushed(Time now);
  bool any_pushing() const { return !pushers_.empty(); }
  // Frees the worker, if that is its task. With `done`, a current task finishes its slice;
  // otherwise the slice goes back. Returns the assignment as it was before.
  std::optional<Assignment> Answer(Time now, Incarnation worker, uint64_t task, bool done);

  size_t workers() const { return workers_.size(); }
  bool IsIdle(Incarnation worker) const { return idle_.contains(worker); }
  // Whether it has finished a training task, and so is past the slow start of its first.
  bool HasTrained(Incarnation worker) const {
    return workers_.at(worker).has_answered[proto::Task::TRAIN];
  }
  bool IsAvailable(Incarnation worker) const { return workers_.at(worker).available(); }
  bool open() const { return round_state_ != Round::kClosed; }
  bool complete() const { return round_state_ == Round::kSlices && slices_.empty(); }
  // Whether its generation has ended.
  bool IsExpired(const Assignment& assignment) const {
    return assignment.task.id() <= last_expired_id_;
  }
  Assignment* TaskOf(Incarnation worker);
  const Assignment* TaskOf(Incarnation worker) const;
  // Whether any worker has such a task, even of an earlier generation.
  bool IsOut(proto::Task::Kind kind) const;
  // Whether the worker was given a slice of a step in [from, to).
  bool Contributed(Incarnation worker, uint64_t from, uint64_t to) const;

  // How long the task's clock may run, and how long before a warning is due.
  Duration Deadline(const Assignment& assignment) const;
  Duration WarningAge(const Assignment& assignment) const;
  Duration UsualDeadline(proto::Task::Kind kind) const;

 private:
  enum class Round { kClosed, kSlices, kBatches };
  friend bool MayFollow(Round from, Round to) {
    return (from == Round::kClosed) != (to == Round::kClosed);
  }

  struct Worker {
    bool available() const { return present && !lagging; }

    std::optional<Assignment> assignment;
    bool present = true;
    bool lagging = false;
    bool starts_slowly = false;
    std::array<bool, proto::Task::Kind_ARRAYSIZE> has_answered = {};
    std::vector<uint64_t> favourites;  // The slices that it finished in the round before,
    std::vector<uint64_t> finished;    // and in this one.
    std::array<std::optional<uint64_t>, 2> steps;  // The latest two that it worked on.
  };
  struct Slice {
    std::vector<Incarnation> holders;
    Time handed;
    Incarnation avoided = 0;
  };

  void ReviewIdleness(Incarnation id);
  // Whether two workers may have the same slice at once.
  bool MayRepeat() const;
  proto::Task TaskFor(uint64_t slice) const;
  bool MayTake(Incarnation worker, uint64_t slice, const DealingAdvice& advice) const;
  Assignment& Assign(Time now, Incarnation id, uint64_t slice);
  void Hand(Time now, Incarnation id, uint64_t slice, const DealingAdvice& advice);
  void HandDryRun(Time now, Incarnation id, uint64_t slice);
  void Supersede(Incarnation id, Assignment& assignment,
                 TaskStanding why = TaskStanding::kSuperseded);
  void NoteStep(Incarnation id, uint64_t step);
  void Release(Incarnation id, const Assignment& assignment);
  std::optional<Duration> Median(proto::Task::Kind kind) const;

  const Timing& timing_;
  const bool backup_tasks_;
  std::map<Incarnation, Worker> workers_;
  std::set<Incarnation> idle_;
  uint64_t last_task_id_ = 0;
  uint64_t last_expired_id_ = 0;
  std::array<std::deque<Duration>, proto::Task::Kind_ARRAYSIZE> recent_times_;  // Of one slice.

  // What a slice has needed that had been too slow for the usual deadline.
  std::array<Duration, proto::Task::Kind_ARRAYSIZE> learnt_deadlines_ = {};

  proto::Task round_;
  CheckedState<Round> round_state_;
  std::map<uint64_t, Slice> slices_;  // Those that are unfinished.
  std::set<uint64_t> pending_;
  std::set<uint64_t> slow_starts_;                 // Slices that are to be backed up at once.
  std::multimap<Incarnation, uint64_t> dry_runs_;  // Slices that are wanted, by worker.
  std::vector<Incarnation> news_;
  std::vector<Incarnation> pushers_;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_ROUNDS_TASK_BOARD_H_
