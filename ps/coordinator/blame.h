#ifndef PAWL_PS_COORDINATOR_BLAME_H_
#define PAWL_PS_COORDINATOR_BLAME_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "common/model/plan.h"
#include "ps/coordinator/members/roster.h"
#include "ps/coordinator/rounds/task_board.h"

namespace pawl {

// A death in a task is evidence about the worker, its host and its slice. This class gathers it,
// steers the slice to whoever can tell the three apart, and decides how much work must be undone.
// It knows a worker by its name, which a restart keeps.
class Blame final : public DealingAdvice {
 public:
  enum class SliceRuling {
    kInnocent,
    kSplit,  // Deal this step's slices one by one, so that the guilty one can be named.
    kGuilty,
  };
  enum class Remedy {
    kNone,
    kRedoStep,  // If the worker had a part in the step in hand.
    kRedoStepAndSave,
    kRollBack,
  };

  // What the references name outlives it.
  Blame(const Roster& roster, const TaskBoard& board) : roster_(roster), board_(board) {}

  // Before the worker leaves the roster.
  SliceRuling OnLoss(Time now, const Plan& plan, const Member& worker, const Assignment& lost,
                     proto::Event::Reason reason);
  // Returns warnings, about workers and hosts that failed where this one has succeeded.
  std::vector<std::string> OnSuccess(const Member& worker, const proto::Task& task);
  void OnJoin(const Member& worker) { Review(worker); }
  // For a replica that failed with no task in hand, in a duty that the run is waiting for. Returns
  // whether that duty has now brought down too many workers.
  bool OnLossInDuty(const Plan& plan, const Member& worker, uint64_t step);
  void OnRemoval(Incarnation worker);
  // How many workers the task's slices have brought down, one after another.
  int Deaths(const proto::Task& task) const;

  int Rank(Incarnation worker, const proto::Task& task) const override;
  int Stalls(const proto::Task& task) const override;
  std::set<Incarnation> OnTrial() const override { return on_trial_; }

  // `contributed`: the worker had a part in a step that is committed and not yet saved.
  Remedy ChooseRemedy(const proto::FaultSettings& faults, proto::Event::Reason reason,
                      bool contributed);
  void OnCommit(const Plan& plan, uint64_t batch);
  void OnCheckpoint() { rolled_back_ = false; }
  std::optional<uint64_t> troubled_step() const { return troubled_step_; }

  // `is_error`: it is in a member's own words, which later faults should not hide.
  void NoteFault(std::string fault, bool is_error = false);
  // For the end of a message: "; the last fault: ...", or nothing.
  std::string DescribeFaults() const;

 private:
  // What one slice has done to workers.
  struct Toll {
    int deaths() const { return static_cast<int>(held.size()); }

    // From when each victim had the slice, until its death. Only periods that do not overlap count.
    std::vector<std::pair<Time, Time>> held;
    int stalls = 0;
    std::set<std::string> workers;
    std::set<std::string> proven_workers;
    std::set<std::string> hosts;
  };
  // Of a worker or a host, since it last finished a task.
  struct Failures {
    int count = 0;
    bool named = false;
  };
  using SliceKey = std::tuple<uint64_t, int, uint64_t>;  // A batch, a kind of task and a slice.

  std::vector<const Toll*> TollsOf(const proto::Task& task) const;
  // Puts the worker on trial, or ends its trial.
  void Review(const Member& worker);
  void ReviewAll();
  bool IsGuilty(const Toll& toll, const Plan& plan, Incarnation victim) const;

  const Roster& roster_;
  const TaskBoard& board_;
  std::map<SliceKey, Toll> tolls_;
  std::set<Incarnation> proven_;  // They have finished a task.
  std::set<Incarnation> on_trial_;
  uint64_t duty_step_ = 0;
  std::multiset<std::string> lost_in_duty_;  // At that step.
  std::map<std::string, Failures> worker_failures_;
  std::map<std::string, Failures> host_failures_;
  std::optional<uint64_t> troubled_step_;
  bool rolled_back_ = false;  // For a worker, since the last checkpoint.
  std::string last_fault_;
  std::string last_error_;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_BLAME_H_
