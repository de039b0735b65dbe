#ifndef PAWL_PS_COORDINATOR_AUDITS_STEP_AUDIT_H_
#define PAWL_PS_COORDINATOR_AUDITS_STEP_AUDIT_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "common/model/plan.h"
#include "ps/coordinator/audits/dispute.h"
#include "ps/coordinator/rounds/task_board.h"

namespace pawl {

// A worker, as far as audits know it.
struct Auditee {
  std::string name;
  std::string host;
  std::string process;  // "PID on HOST"
  std::string arithmetic;
  bool checked = false;  // A result of its has been computed twice, if only by itself.
  bool named = false;    // In a warning of a dispute that nobody won.
};
using Auditees = std::map<Incarnation, Auditee>;

// The audit of one attempt at a step. It takes place before the commit, while every worker can
// still have the step's weights. All workers check one another at once, so it costs one more step.
class StepAudit {
 public:
  enum class Scope {
    kNewWorkers,  // One task of each worker that has not been checked.
    kIdleWorkers,
    kAllWorkers,  // Even those that it must wait for.
  };
  enum class Outcome {
    kPending,
    kOver,
    kSpoilt,  // A dispute has lost a party, so the step's gradient cannot be trusted.
  };

  // What the references name outlives it.
  StepAudit(const Plan& plan, const Timing& timing, TaskBoard& board, const Auditees& workers,
            Scope scope);

  void OnDealt(Time now) { began_ = began_.value_or(now); }
  // For a current task or a dry run of this attempt. Returns false if it was not waiting for that.
  bool OnResult(Incarnation worker, const proto::Task& task, const proto::TaskResult& result);
  void OnRemoval(Incarnation worker);
  // Once the step is ready to be committed.
  Outcome Advance(Time now);

  // The rest is for when it is over.

  const std::set<Incarnation>& checked() const { return checked_; }
  // Those whose gradient agreed with another worker's.
  const std::set<Incarnation>& passed() const { return passed_; }
  const std::optional<Dispute::Finding>& finding() const { return finding_; }
  const proto::Task& disputed_task() const { return slices_.at(disputed_slice_).task; }

 private:
  enum class Stage { kGathering, kComparing, kDisputing, kOver };
  friend bool MayFollow(Stage from, Stage to) { return to > from; }

  struct Slice {
    proto::Task task;
    Incarnation author = 0;
    // The author's comes first.
    std::vector<std::pair<Incarnation, Hashes>> results;
  };

  bool convicts() const { return plan_.job.faults().audit() > 0; }
  bool IsAvailable(Incarnation worker) const;
  void Ask(Incarnation worker, uint32_t slice);
  void AskForChecks();
  void AskWithin(std::vector<Incarnation> alike);
  void Compare();
  void OpenDispute(uint32_t slice);
  void LoseVoter(Incarnation worker);
  bool HasGradient(const Hashes& hashes) const;

  const Plan& plan_;
  const Timing& timing_;
  TaskBoard& board_;
  const Auditees& workers_;
  const Scope scope_;
  CheckedState<Stage> stage_;
  std::optional<Time> began_;
  Duration patience_{};  // For each round of dry runs.
  Time asked_;
  std::map<uint32_t, Slice> slices_;
  std::set<std::pair<Incarnation, uint32_t>> awaited_;
  std::set<Incarnation> checked_;
  std::set<Incarnation> passed_;
  std::optional<Dispute> dispute_;
  std::set<Incarnation> parties_;  // Whose results differed. Other voters can be done without.
  uint32_t disputed_slice_ = 0;
  bool lost_a_vote_ = false;
  std::optional<Dispute::Finding> finding_;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_AUDITS_STEP_AUDIT_H_
