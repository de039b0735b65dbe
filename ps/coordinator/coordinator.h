#ifndef PAWL_PS_COORDINATOR_COORDINATOR_H_
#define PAWL_PS_COORDINATOR_COORDINATOR_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <tuple>

#include "common/file_system.h"
#include "common/protocol/machine.h"
#include "common/protocol/rejections.h"
#include "ps/coordinator/admission.h"
#include "ps/coordinator/idle_steps.h"
#include "ps/coordinator/progress.h"
#include "ps/coordinator/roster.h"
#include "ps/coordinator/run_store.h"
#include "ps/coordinator/saver.h"
#include "ps/coordinator/stepper.h"
#include "ps/coordinator/task_board.h"

namespace pawl {

// Runs a run. Its parts keep the facts (roster, tasks, steps, saves), and this class makes the
// decisions that span them. It is defined in four files:
//
//   coordinator.cc  the phases of a run, from finding a checkpoint to the end
//   messages.cc     reports in, orders out
//   losses.cc       deadlines, and what follows when a member is lost
//   waiting.cc      what the run is doing, in words
class Coordinator final : public Machine {
 public:
  struct Options {
    proto::Job job;
    Incarnation incarnation = 0;
    std::string run_id;
    uint64_t parcel_elements = kParcelElements;
  };

  // `files` is used by disk jobs alone.
  Coordinator(const Options& options, FileSystem& files);

  // Saves the last committed step and stops.
  void RequestStop(int signal);

  // Whether everyone has been told how the run ended, or has had time to hear it.
  bool done() const { return phase_ == Phase::kDone; }
  const proto::Ending& ending() const { return ending_; }
  void DescribeRun(proto::RunStatus& status) const;

 private:
  enum class Phase {
    kFinding,    // The checkpoint to start from.
    kGathering,  // Every shard, and a worker to declare the model.
    kLoading,
    kRunning,
    kRecording,  // The ending, on disk.
    kClosing,    // The ending is announced.
    kDone,
  };

  // coordinator.cc
  void OnTick() override;
  void Advance() override;
  void Recover(std::optional<uint64_t> damaged = std::nullopt);
  void OnStartFound(RunStore::Start start);
  void BeginGeneration();
  void AdvanceLoading();
  void AdvanceRunning();
  void AdvanceStopping();
  void AdvanceClosing();
  void DealTasks();
  // Saves if it can, and then ends.
  void Stop(proto::Ending ending);
  void End(proto::Ending ending);
  void Announce(const Status& recorded);
  bool ending_begun() const { return phase_ >= Phase::kRecording; }
  bool in_generation() const { return generation_.has_counter(); }
  bool enough_workers() const { return roster_.workers() >= job().cluster().min_workers(); }
  uint64_t step() const;
  const proto::Job& job() const { return admission_.job(); }

  // messages.cc
  void OnIncoming(Incoming incoming) override;
  void OnHeartbeat(Member& member, const proto::Heartbeat& heartbeat);
  void OnReport(Incarnation id, const proto::Report& report);
  void OnStranger(Incarnation id, const proto::Report& report);
  void Admit(Incarnation id, const proto::Report& report);
  void OnWorkerReport(Member& worker, const proto::WorkerReport& report);
  void OnShardReport(Member& shard);
  void EmitJoined(const Member& member);
  proto::Order& StartOrder(Incarnation id, uint64_t report_sequence);
  void SendOrder(const Member& member);
  void OrderAll();
  void FlushOrders();

  // losses.cc
  void CheckTasks();
  void CheckBarrier();
  void OnGoodbye(const Member& member, const proto::Goodbye& goodbye);
  void Dismiss(const Verdict& verdict);
  void LoseWorker(const Member& worker, const Verdict& verdict);
  void LoseShard(const Member& shard, const Verdict& verdict);
  void Remove(const Member& member, Roster::Dismissal dismissal);
  void BlameSlice(const Member& worker, const Assignment& assignment, const Verdict& verdict);

  // waiting.cc
  std::string WaitingFor() const;
  std::string DescribeTask(const Member& worker, const Assignment& assignment) const;
  void TellWaiting();

  const Incarnation incarnation_;
  const std::shared_ptr<RunStore> store_;
  Admission admission_;
  Roster roster_;
  TaskBoard board_;
  Saver saver_;
  std::optional<Stepper> stepper_;  // Once the generation is loaded.
  Progress progress_;
  IdleSteps idle_steps_;
  Rejections rejections_;

  Phase phase_ = Phase::kFinding;
  Time phase_began_;
  uint64_t recoveries_ = 0;
  proto::Generation generation_;  // Empty between generations.
  proto::Setup setup_;
  Time step_began_;
  Time committed_at_;
  std::optional<Time> saved_at_;
  std::optional<Time> barrier_since_;
  bool rolled_back_ = false;  // For a worker, since the last checkpoint.

  // How many workers were lost to each batch, kind of task and slice.
  std::map<std::tuple<uint64_t, int, uint32_t>, int> victims_;
  std::optional<uint64_t> troubled_step_;  // Its slices are dealt one by one.
  std::string last_fault_;
  std::string last_error_;  // In a member's own words.
  Time next_waiting_note_;

  uint64_t order_sequence_ = 0;
  std::set<Incarnation> owed_orders_;  // Members whose order has changed.

  std::optional<proto::Ending> stop_;
  Time stop_requested_;
  proto::Ending ending_;
  Time final_pull_seen_;
  // Supervisors that have lately asked for the status, and have still to hear that the run ends.
  std::map<Incarnation, Time> watchers_;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_COORDINATOR_H_
