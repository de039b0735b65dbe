#ifndef PAWL_WORKER_CLIENT_PARTICIPANT_H_
#define PAWL_WORKER_CLIENT_PARTICIPANT_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/os/fork_count.h"
#include "worker/client/connection.h"
#include "worker/client/declaration.h"

namespace pawl {

// Samples of two classes, whose AUC over the whole evaluation becomes the metric `name`.
struct AucSamples {
  std::string name;
  std::span<const float> logits;
  std::span<const int32_t> labels;
};

// A worker's part in a run, across its incarnations. Client is its public face, and pawl/client.h
// has the contracts. The Python binding and the built-in worker use it directly.
class Participant {
 public:
  // Nothing once the run has finished or stopped.
  using Work = std::variant<std::monostate, const Task*, Duty>;

  static Result<std::unique_ptr<Participant>> Join(const ClientOptions& options,
                                                   const ModelDeclaration& model,
                                                   const Program& program = {});
  static void ReportFailureToJoin(const ClientOptions& options, std::string_view error);

  // Only a Program that asks for duties gets any. Each must be ended before the next call.
  Result<Work> Next();
  Status EndDuty(Duty::Outcome outcome);

  std::span<const float> Weights(size_t tensor) const;
  std::optional<SlicePreview> Preview(uint64_t step, uint32_t slice);
  // For a replica's averaged buffer, it takes the start minus the end.
  std::span<float> Output(size_t tensor, bool buffer);
  Status SetWeight(double weight);
  // In a training task, for a program that takes its shortcuts.
  Contribution& contribution();
  // 0 outside a training task.
  uint32_t slices_summed() {
    return CheckTask().ok() && !task_->evaluation ? contribution().slices_summed() : 0;
  }
  // All of the model's.
  std::span<const float> weights() const { return memory_.weights(); }
  // In a training task on streams: what its slice's last reader left, and what this one leaves.
  std::string StreamPosition();
  // In a training task: train.slices.
  uint32_t slices();
  Status SetStreamPosition(std::string position, bool ended);
  void SendAhead(size_t tensor);
  // In a training task with data.follow: the file that its indices are in.
  proto::DataFile File();
  // In a task: whether the shards have cold rows, and so gain by hearing of a later task's ids.
  bool looks_ahead() { return CheckTask().ok() && session().looks_ahead(); }
  void LookAhead(size_t table, std::span<const int64_t> ids);
  Status Prefetch(std::span<const TableIds> wanted);
  Status Lookup(size_t table, std::span<const int64_t> ids, std::span<float> rows);
  void AddRowGradients(size_t table, std::span<const int64_t> ids,
                       std::span<const float> gradients);
  Status Push(double loss, const Metrics& metrics = {}, const Metrics& weights = {});
  Status Report(const Metrics& metrics, const Metrics& weights, std::span<const AucSamples> aucs);
  // For Pawl's own models, whose names and kinds of metrics need no check.
  Status Report(SliceReport report);
  Result<bool> RecheckFrozen(size_t tensor);
  void NoteLeftover(std::string name) {
    if (connection_) session().NoteLeftover(std::move(name));
  }
  void SetPause(Time until, std::string_view reason);
  void Depart(std::optional<std::string_view> error);

  const WorkerIdentity& identity() const { return identity_; }
  const DeclaredModel& model() const { return model_; }
  uint64_t memory_version() const { return memory_.version(); }
  uint64_t weights_version() const { return memory_.weights_version(); }
  bool forked() const { return ForkCount() != forks_at_join_; }
  Client::State state() const { return state_; }
  int stop_signal() const { return stop_signal_; }
  bool has_final_weights() const { return has_final_weights_; }

 private:
  using State = Client::State;

  Participant(ClientOptions options, WorkerIdentity identity, DeclaredModel model,
              const std::vector<Tensor>& tensors);

  Session& session() { return connection_->session(); }
  Status Connect();
  Status CheckProcess() const;
  Status CheckTask();
  void RequireTraining(size_t tensor);
  void RequireTraining();
  Result<size_t> RowWidth(size_t table, size_t ids, size_t values) const;
  // For those of an earlier Prefetch.
  Status AwaitRows();
  Status RunLookup();
  Status CheckAnswer(bool evaluation);
  Status SendAnswer();
  Status Turn(bool wait);
  // Also returns once this worker's part in the run is over, and then there is no connection.
  Status RunUntil(const std::function<bool()>& done);
  // By value: it may belong to the session, which goes.
  void OnEnding(proto::Ending ending);
  void SetActivity(proto::Activity activity);

  const uint64_t forks_at_join_ = ForkCount();
  ClientOptions options_;
  WorkerIdentity identity_;
  DeclaredModel model_;
  WorkerMemory memory_;
  std::unique_ptr<Connection> connection_;

  const Task* task_ = nullptr;
  Task kept_task_;
  std::vector<int64_t> kept_indices_;
  std::optional<Duty::Kind> duty_;  // In the program's hands.
  std::vector<proto::Event> last_events_;

  State state_ = State::kRunning;
  Status failure_;
  int stop_signal_ = 0;
  bool has_final_weights_ = false;
};

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_PARTICIPANT_H_
