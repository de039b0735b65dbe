#ifndef PAWL_PS_COORDINATOR_COORDINATOR_H_
#define PAWL_PS_COORDINATOR_COORDINATOR_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "common/protocol/rejections.h"
#include "ps/coordinator/audits/auditor.h"
#include "ps/coordinator/blame.h"
#include "ps/coordinator/deadlines.h"
#include "ps/coordinator/failover/step_log.h"
#include "ps/coordinator/finale.h"
#include "ps/coordinator/members/orders.h"
#include "ps/coordinator/narrator.h"
#include "ps/coordinator/progress.h"
#include "ps/coordinator/rounds/idle_steps.h"

namespace pawl {

// Runs a run. All state is in its parts. This class hands each input to the part that it concerns,
// and carries out what one part's decision means for the others.
class Coordinator final : public Machine {
 public:
  struct Options {
    proto::Job job;
    Incarnation incarnation = 0;
    std::string run_id;
    uint64_t parcel_elements = kParcelElements;
  };

  // `storage` is used by disk jobs alone.
  Coordinator(const Options& options, Storage storage);

  // Saves the last committed step and stops.
  void RequestStop(int signal);
  // Fails the run at once, and asks no more of the disk.
  void Abort(const Status& cause);

  // Whether everyone has been told how the run ended, or has had time to hear it.
  bool done() const { return end_.stage() == RunEnd::Stage::kDone; }
  const proto::Ending& ending() const { return end_.ending(); }
  void DescribeRun(proto::RunStatus& status) const { narrator_.Describe(now(), status); }

 private:
  void OnIncoming(Incoming incoming) override;
  void OnHeartbeat(Member& member, const proto::Heartbeat& heartbeat);
  void OnReport(Incarnation id, const proto::Report& report);
  void OnStranger(Incarnation id, const proto::Report& report);
  void Admit(Incarnation id, const proto::Report& report);
  void OnWorkerReport(const Member& worker, const proto::WorkerReport& report);
  void TakePushedResults();
  void OnResult(const Member& worker, const proto::TaskResult& result);
  void OnShardReport(const Member& shard);
  void OnGoodbye(const Member& member, const proto::Goodbye& goodbye);
  void OnTick() override;

  void Advance() override;
  void AdvanceGathering();
  void AdvanceLoading();
  void AdvanceRunning();
  void TryCommit();
  void AdvanceToFinish();
  void AdvanceReplicas();
  bool SavesAfterFailover() const;
  void AdvanceStopping();
  void AnnounceShards();
  // Whether no single loss could now undo the step.
  bool IsSafe(uint64_t step) const;
  void DealTasks();
  void FlushOrders();
  void SendOrder(const Member& member);

  void WarnOfFault(const std::string& fault, bool is_error = false);
  void Convict(const Auditor::Conviction& conviction);
  void Dismiss(const Verdict& verdict);
  void LoseShard(const Member& shard, Roster::Dismissal dismissal);
  void LoseWorker(const Member& worker, const Verdict& verdict, Roster::Dismissal dismissal);
  void Remove(const Member& member, Roster::Dismissal dismissal);
  // With `accuser`, a shard says that the checkpoint is damaged, and is dismissed if it is not.
  void RollBack(const std::optional<Verdict>& accuser = std::nullopt);
  // The next generation starts where living members are, if it can. See Recovery::Begin.
  void Recover(bool with_twins);
  void EndGeneration(bool with_twins);
  // `warned`: an earlier try has said that the store does not answer.
  void FindStart(const std::optional<Verdict>& accuser, std::optional<uint64_t> damaged,
                 bool warned);
  // Saves if it can, and then ends.
  void Stop(proto::Ending ending);
  void End(proto::Ending ending);
  void Settle(proto::Ending ending);
  // For the run's record, once the result is saved.
  proto::RunRecord::Finished DescribeFinish() const;

  uint64_t step() const { return view_.step(); }
  const proto::Job& job() const { return admission_.job(); }

  const Incarnation incarnation_;
  const std::shared_ptr<RunStore> store_;
  Admission admission_;
  Roster roster_;
  Orders orders_{outbox(), incarnation_};
  TaskBoard board_;
  Saver saver_{outbox(), timing(), store_, incarnation_};
  Recovery recovery_{outbox(), timing(), incarnation_, roster_, orders_, admission_, saver_};
  RunEnd end_{outbox(), timing(), roster_, saver_};
  Auditor auditor_{outbox(), timing(), board_};
  std::optional<Stepper> stepper_;
  std::optional<Replicas> replicas_;  // With the stepper, if the workers have their own update.
  std::optional<Twins> twins_;        // With the stepper, if cluster.replicas is 2.
  StepLog step_log_{outbox(), [this](uint64_t step) { return IsSafe(step); }};
  Incarnation initializer_ = 0;  // The latest worker to be asked for initial weights.
  EventRelay relay_{outbox(), roster_, board_, orders_};
  Finale finale_{timing(), board_, relay_};
  const RunView view_{timing(),  admission_, roster_,  board_,    saver_,
                      recovery_, end_,       stepper_, replicas_, twins_};
  Deadlines deadlines_{view_};
  Narrator narrator_{view_};
  Blame blame_{roster_, board_};
  Progress progress_;
  IdleSteps idle_steps_{outbox()};
  Rejections rejections_;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_COORDINATOR_H_
