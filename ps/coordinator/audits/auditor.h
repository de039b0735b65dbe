#ifndef PAWL_PS_COORDINATOR_AUDITS_AUDITOR_H_
#define PAWL_PS_COORDINATOR_AUDITS_AUDITOR_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ps/coordinator/audits/step_audit.h"
#include "ps/coordinator/members/roster.h"
#include "ps/coordinator/rounds/stepper.h"

namespace pawl {

// Decides which steps are audited, says what audits find, and keeps the train state's list of the
// work that none has vouched for.
class Auditor final : public CommitGuard {
 public:
  struct Conviction {
    std::vector<Verdict> verdicts;
    uint64_t trusted_steps = 0;  // No later checkpoint is to be used.
  };

  // What the references name outlives it.
  Auditor(Outbox& outbox, const Timing& timing, TaskBoard& board)
      : outbox_(outbox), timing_(timing), board_(board) {}

  // A failure refuses a worker that has the name of one that was convicted.
  Status Check(const proto::Hello& hello) const;
  void AddWorker(Incarnation id, const proto::Hello& hello);
  void RemoveWorker(Incarnation id);
  void OnReport(const proto::WorkerReport& report);

  // Drops what audits have cleared since `state` was saved.
  void BeginGeneration(std::shared_ptr<const Plan> plan, TrainState& state);
  void OnDealt(Time now, Incarnation worker, const proto::Task& task);
  // Returns whether that was a dry run that took an audit forward.
  bool OnAnswer(Incarnation worker, const Assignment& answered, const proto::TaskResult& result);
  std::optional<Conviction> TakeConviction() { return std::exchange(conviction_, std::nullopt); }
  void OnFinish(const TrainState& state);

  void BeginAttempt(uint64_t step, uint32_t attempt) override;
  Ruling Judge(Time now, const TrainState& state) override;
  void OnCommit(Time now, TrainState& state) override;

 private:
  double share() const { return plan_->job.faults().audit(); }
  std::optional<StepAudit::Scope> ScopeOf(uint64_t step) const;
  void ForgetTheAbsent(Time now, TrainState& state);
  void Report(const Dispute::Finding& finding, const TrainState& state);
  bool MayConvict(size_t outvoted) const;
  // Returns whether any of them is named for the first time.
  bool MarkAsNamed(const std::vector<Incarnation>& workers);
  void Convict(const std::vector<Incarnation>& workers, const std::string& why,
               const TrainState& state);
  std::string ListNames(const std::vector<Incarnation>& workers) const;
  void WarnOfUnaudited(const proto::Unaudited& entry, std::string_view why);

  Outbox& outbox_;
  const Timing& timing_;
  TaskBoard& board_;
  std::shared_ptr<const Plan> plan_;
  Auditees workers_;
  bool stopped_ = false;  // More audits could show nothing new.

  uint64_t step_ = 0;
  uint32_t attempt_ = 0;
  std::optional<StepAudit> audit_;
  std::map<std::string, std::string> contributors_;  // To this attempt: by name, the process.
  std::optional<Conviction> conviction_;
  bool reported_ = false;  // This audit's finding.

  std::set<Incarnation> new_workers_;  // They have trained, and have not been checked.
  // New workers are checked ever less often, so that a fleet that keeps changing still trains.
  uint64_t next_check_of_new_workers_ = 0;
  uint64_t checks_of_new_workers_ = 0;
  std::map<std::string, uint64_t> cleared_steps_;  // By name: all steps below this.
  // Of the names in that and in the unaudited work, those that no present worker has.
  std::map<std::string, Time> absent_since_;
  // Once a worker has named one, a difference between workers convicts nobody.
  std::string leftover_;
  bool absences_known_ = false;
  std::map<std::string, std::string> convicted_;  // By name: why. MayConvict bounds it.
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_AUDITS_AUDITOR_H_
