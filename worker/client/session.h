#ifndef PAWL_WORKER_CLIENT_SESSION_H_
#define PAWL_WORKER_CLIENT_SESSION_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/checked_state.h"
#include "common/math/evaluation.h"
#include "common/protocol/control_link.h"
#include "common/protocol/machine.h"
#include "pawl/client.h"
#include "worker/client/contribution.h"
#include "worker/client/event_inbox.h"
#include "worker/client/exchange.h"
#include "worker/client/follower.h"
#include "worker/client/task_rows.h"

namespace pawl {

// The protocol half of the client, for one incarnation of a worker. A task goes through pulling,
// computing and pushing. While it is being computed the session gets no input, which keeps the
// weights still; except during a lookup, when an order that would end the task is put off.
class Session final : public Machine {
 public:
  // `hello` has the model. `memory` holds its initial values, and outlives the session.
  Session(const proto::Job& job, const proto::Hello& hello, WorkerMemory& memory);

  bool searching() const { return link_.searching(now()); }
  void OnLocation(Location location) { link_.OnLocation(now(), std::move(location)); }

  bool admitted() const { return link_.admitted(); }
  std::optional<std::string> bound_run_id() const { return link_.bound_run_id(); }
  // While it has a task.
  const proto::Generation& generation() const { return exchange_->generation(); }
  uint32_t slices() const { return exchange_->plan().job.train().slices(); }
  proto::Activity activity() const;
  bool task_ready() const {
    return stage_ == Stage::kReady &&
           !IsOneOf(assigned_.kind(), proto::Task::FINALE, proto::Task::SURVEY);
  }
  bool computing() const {
    return IsOneOf(stage_, Stage::kComputing, Stage::kLookingUp, Stage::kVoid);
  }
  bool looking_up() const { return stage_ == Stage::kLookingUp; }
  bool pushing() const { return stage_ == Stage::kAwaitingTurn || stage_ == Stage::kPushing; }

  // The program has begun its loop, so it can be given a replica.
  void BeginLoop();
  // A duty comes before a task. Until it is ended, the session gets no input.
  bool duty_ready() const { return ReadyDuty().has_value(); }
  Duty TakeDuty();
  void EndDuty(Time monotonic, Duty::Kind kind, Duty::Outcome outcome);
  // The last of them come with the ending.
  std::vector<proto::Event> TakeEvents() { return events_.Take(); }

  // When task_ready(). It is valid until the next call. A task of the protocol may hold several
  // slices, and each is a task here.
  const Task& TakeTask();
  // While computing.
  std::optional<SlicePreview> Preview(uint64_t step, uint32_t slice) const;
  // While training with data.follow: the file that the task's indices are in.
  const proto::DataFile& file() const { return assigned_.files(0); }
  // While computing: tells the shards of ids that a later task will look up, if they have cold
  // rows.
  bool looks_ahead() const { return exchange_->plan().job.cluster().has_table_memory(); }
  void LookAhead(size_t table, std::span<const int64_t> ids) { exchange_->LookAhead(table, ids); }
  // Asks for the rows of the task in hand, unless rows_on_their_way(); or between tasks, for those
  // of the next step.
  void Prefetch(std::span<const TableIds> wanted);
  bool rows_on_their_way() const { return stage_ == Stage::kComputing && rows_.asking(); }
  // While computing. It is looking_up() until they are here.
  void AwaitRows(Time monotonic);
  // Prefetch and AwaitRows, of at most MostIdsInLookup. EndLookup then fills a row for each id.
  void BeginLookup(Time monotonic, size_t table, std::span<const int64_t> ids);
  void EndLookup(std::span<float> rows);
  // For a lookup that the program does not wait for. The task is then done again.
  void CancelLookup() { Void(); }
  void AddRowGradients(size_t table, std::span<const int64_t> ids,
                       std::span<const float> gradients) {
    rows_.AddGradients(table, ids, gradients);
  }
  // While training. A tensor is closed through Close.
  Contribution& contribution() { return *contribution_; }
  // While training on streams: what the slice's last reader left, and what this one leaves.
  std::string_view stream_position() const;
  void SetStreamPosition(std::string position, bool ended);
  // The tensor's output is final, and may go ahead.
  void Close(size_t tensor);
  void Push(Time monotonic, double loss, const Metrics& metrics, const Metrics& weights = {});
  void Report(SliceReport report);

  // Not while computing. The next task, or the final weights, then wait for the run's bytes.
  void OnFrozenChanged(Time monotonic);

  // Tasks change that tensor, which is not the model's, so an audit's difference may come from it.
  void NoteLeftover(std::string name) { leftover_ = std::move(name); }

  // Tells the coordinator that this worker is going, with an error or in good health.
  void SayGoodbye(std::optional<std::string_view> error);

  // Set once this incarnation's part in the run is over.
  const std::optional<proto::Ending>& ending() const { return ending_; }
  bool has_final_weights() const { return has_final_weights_; }

 private:
  enum class Stage {
    kIdle,
    kPulling,
    kReady,
    kComputing,
    kLookingUp,
    kVoid,  // The task in hand is of no use, but the program goes on until it answers.
    kAwaitingTurn,
    kPushing,
    kPullingFinal,
  };
  friend bool MayFollow(Stage from, Stage to);

  void OnIncoming(Incoming incoming) override;
  void OnTick() override;
  void Advance() override;

  void Follow();
  // Of the latest errand; for a replica, also of all that it must do before its task or the end.
  Exchange::Wait CurrentWait() const;
  std::optional<Duty::Kind> ReadyDuty() const;
  bool HasExactWeights(uint64_t step) const;
  void LeaveGeneration();
  void OnOrder(const proto::Order& order);
  Status EnterGeneration(const proto::Order& order);
  void OnEnding(const proto::Ending& ending);
  bool EndsTask(const proto::Order& order) const;
  void Void();
  // Takes the program's answer to a void task. Returns false if the task is not void.
  bool DropIfVoid();
  void DropTask();
  void OnTaskChanged(const proto::Task& task);
  void Begin(const proto::Task& task);
  // Whether the slice in hand gave a mean over nothing: a loss of 0 / 0, and gradients of zero.
  bool IsEmptyMean(double loss);
  bool dry_run() const { return assigned_.audit() == proto::Task::DRY_RUN; }
  void EndDryRun();
  void SendGradient();
  void PushInitialWeights();
  // With data.follow, whether a training task has a file, and a step in it.
  bool FitsItsFile(const proto::Task& task) const;
  void Answer(proto::TaskResult::Outcome outcome);
  void End(proto::Ending ending);
  void Fail(const Status& cause);
  void SendReport();
  // Adds the time since the last call to the wait that the task was in.
  void CountWait();

  const proto::ModelSpec model_;
  WorkerMemory& memory_;
  ControlLink link_;
  Incarnation coordinator_ = 0;  // Whose task numbers these are.
  std::optional<KeptReplica> kept_;
  std::optional<Exchange> exchange_;
  std::optional<Follower> follower_;  // With the exchange, if the program has its own update.
  std::string leftover_;
  bool looping_ = false;
  EventInbox events_;

  CheckedState<Stage> stage_;
  proto::Task assigned_;
  proto::TaskResult result_;         // Has an outcome once the task is answered.
  proto::TaskResult::Slice stream_;  // What the slice in hand has said of its stream.
  Task task_;
  std::vector<int64_t> indices_;
  std::optional<Contribution> contribution_;  // Of a training task, once it is taken.
  std::vector<uint32_t> complete_parcels_;
  TaskRows rows_;
  std::optional<uint64_t> next_step_;  // To be trained, after the latest task of this generation.
  bool prefetched_ = false;            // The rows are that step's.
  Time lookup_began_;
  Time counted_until_;
  bool told_empty_mean_ = false;
  std::optional<proto::Order> put_off_;

  std::optional<proto::Ending> ending_;
  uint64_t final_step_ = 0;
  bool has_final_weights_ = false;
};

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_SESSION_H_
