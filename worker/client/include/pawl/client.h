#ifndef PAWL_CLIENT_H_
#define PAWL_CLIENT_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "pawl/status.h"

namespace pawl {

struct Tensor {
  enum class Role {
    kTrained,
    kFrozen,  // With a dtype, it costs nothing in a step: see `read`.
    // The next two are buffers: state that a task changes itself, such as running statistics.
    kAveraged,  // It becomes the mean of the slices' new values, weighted by their samples.
    kExact,     // It takes slice 0's new values. It has a float, 0 to 255, for each of its bytes.
    kLocal,     // Frozen, and only its hash leaves the worker. One with other bytes is refused.
  };

  std::string name;
  std::vector<uint64_t> shape;
  // Row-major, and copied by Join. A new run starts from its first worker's values.
  std::span<const float> initial;
  Role role = Role::kTrained;
  // For kExact and kLocal, and optional for kFrozen: a safetensors type, such as "BF16".
  std::string dtype;
  std::vector<std::string> aliases;  // More names, under which it is exported too.

  // A frozen tensor with a dtype stays in the program's memory, and has no `initial` or Weights.
  // The client reaches its row-major bytes through these, a piece at a time and only during its own
  // calls. It writes, never during a task, the pieces in which the run's differ. kLocal needs no
  // `write`. A failure is the worker's.
  std::function<Status(uint64_t offset, std::span<std::byte> bytes)> read;
  std::function<Status(uint64_t offset, std::span<const std::byte> bytes)> write;
};

// Rows on the shards, indexed by any 64-bit id. A row is made when training first uses its id.
struct Table {
  std::string name;
  uint32_t dim = 0;
  double init_scale = 0;  // A new row is uniform within this of zero, given run.seed and its id.
  bool frozen = false;
};

// Every worker of a run declares the same tensors and tables, in the same order, and the same
// counts.
struct ModelDeclaration {
  std::vector<Tensor> tensors;
  uint64_t samples = 0;
  uint64_t eval_samples = 0;  // 0: no evaluation.
  std::vector<Table> tables;
  // Optional: a hash or a name for the training data. A worker with another is refused, and a run
  // that resumes with another says so.
  std::string data_version;
  // Optional: what this worker's rounding depends on, such as its device, libraries and threads.
  // The run warns of a worker with another, and audits compare only workers with the same.
  // Default: the kind of CPU.
  std::string arithmetic;
};

struct ClientOptions {
  // The job file, and "section.key=value" overrides. With no file, the job is the one that
  // `pawl run` put in the environment, and these overrides are added to it.
  std::string job;
  std::vector<std::string> overrides;
  // Unique in the run. Default: the one from `pawl run`, else the host name and process id.
  std::string name;
  // Asked several times a second during a wait. If it says true, the call returns kCancelled.
  std::function<bool()> interrupted;
  // Gets each line that the client has to say. Default: standard error.
  std::function<void(std::string_view)> log;
};

// Means by name. Each is over the task's samples, unless it is given a weight.
using Metrics = std::map<std::string, double>;

// One slice of one step. It is valid until the client's next call to Next.
struct Task {
  bool evaluation = false;  // Answer with Client::Report instead of Client::Push.
  uint64_t step = 0;        // The number of steps committed before it was handed out.
  uint64_t epoch = 0;
  uint32_t slice = 0;
  uint64_t seed = 0;  // The same whichever worker gets the task.
  std::span<const int64_t> indices;
};

// What a task will hold.
struct SlicePreview {
  uint64_t seed = 0;
  std::vector<int64_t> indices;
  uint64_t epoch = 0;
};

// Some ids of one table, which is an index into the declaration.
struct TableIds {
  size_t table = 0;
  std::span<const int64_t> ids;
};

class Participant;

// A worker's membership of a run. One thread uses it at a time, and a forked child never does.
// Heartbeats go out from a thread of its own. Every wait is bounded by the job's [faults].
// A call that returns no status throws std::logic_error if it is misused.
class Client {
 public:
  enum class State {
    kRunning,
    kFinished,
    kStopped,  // By a signal, after saving.
    kLeft,     // After Leave.
    kFailed,
  };

  // Waits until the run admits this worker, or is found to have ended.
  static Result<std::unique_ptr<Client>> Join(const ClientOptions& options,
                                              const ModelDeclaration& model);

  // Tells the run, if it can be reached at once, why this worker will not join.
  static void ReportFailureToJoin(const ClientOptions& options, std::string_view error);

  // Leaves the run. If an exception is in flight, that counts as a failure.
  ~Client();

  // Waits for a task and its weights. Null once the run has finished or stopped.
  Result<const Task*> Next();

  // For loading data ahead: a worker usually keeps its slices from step to step. Nothing unless a
  // task is in hand and the run has that slice, nor in async mode.
  std::optional<SlicePreview> Preview(uint64_t step, uint32_t slice) const;

  // The task's weights until it is answered, or the final ones. `tensor` indexes the declaration.
  // All tensors lie end to end, at an address that does not change.
  std::span<const float> Weights(size_t tensor) const;

  // Where to write the gradient of the slice's mean loss, every element of it. Ask again for each
  // task: a tensor that is not asked for has no gradient, and the address may change. A task's
  // gradients lie end to end, as the weights do. The memory lasts as long as the client, but shards
  // may read it even after Push has returned, so it must not be written from then on.
  // Throws std::logic_error without a training task, or for a buffer.
  std::span<float> Gradient(size_t tensor);

  // The same for a buffer's values at the end of a training task. One that is not asked for has not
  // changed.
  std::span<float> NewValues(size_t tensor);

  // Optional, before any SendAhead: the slice's loss is a mean over `weight` things, such as
  // tokens, and not over its samples. The step's gradient and loss are then the mean over all its
  // slices' things. A slice of weight 0 adds nothing, whatever its loss and gradients.
  Status SetWeight(double weight);

  // Optional, during a backward pass: the tensor's gradient is final, and may travel while the rest
  // is computed. It must not be written or asked for again in this task.
  void SendAhead(size_t tensor);

  // While a task is in hand: fills `rows` (ids, dim) from the shards. `table` indexes the
  // declaration. An id may repeat, and travels once in a task. One that has no row gives zeros; or,
  // in training, the row that it will get if one more use reaches model.min_count. If the run no
  // longer needs the task, or a lookup was interrupted, all are zeros, and its answer is dropped.
  Status Lookup(size_t table, std::span<const int64_t> ids, std::span<float> rows);

  // Optional: asks for up to 16 MiB of rows of any number of tables in one round trip, and does not
  // wait for them. A later Lookup finds them here. It never changes a result. With a task in hand
  // they are that task's, and a second call waits for the first, as a Lookup would. Between tasks
  // they are the next step's, and a second call replaces the first.
  Status Prefetch(std::span<const TableIds> wanted);

  // Adds `gradients` (ids, dim) to those of the slice's mean loss. Each id counts as one use.
  // Throws std::logic_error without a training task, or if the sizes do not fit.
  void AddRowGradients(size_t table, std::span<const int64_t> ids,
                       std::span<const float> gradients);

  // Between tasks: reads a frozen tensor that has a dtype again, and returns whether the program
  // has changed it. If so, it has the run's values again by the next task. A kLocal one cannot
  // be restored, and the worker should then fail.
  Result<bool> RecheckFrozen(size_t tensor);

  // Changes between tasks whenever other pages are put behind the weights or a gradient. Memory
  // that was registered with a GPU must then be registered again. Until then the weights' pages
  // stay, because each is read-only or has been written.
  uint64_t memory_version() const;

  // Ends a training task, and waits until the shards hold the gradient or no longer need it.
  // `metric_weights` says, by name, how many things a metric is a mean over.
  Status Push(double loss, const Metrics& metrics = {}, const Metrics& metric_weights = {});

  // Ends an evaluation task. With two classes, give each sample's logit and its label, 0 or 1, and
  // the `eval` event gets the `auc` of the whole evaluation.
  Status Report(const Metrics& metrics, std::span<const float> logits = {},
                std::span<const int32_t> labels = {}, const Metrics& metric_weights = {});

  // Suspends this worker's deadlines until Resume, for at most `limit`.
  void Pause(std::string_view reason, std::chrono::milliseconds limit);
  void Resume();

  // Leaves without a rollback. An unanswered task goes to another worker.
  void Leave();

  // Leaves as a failed worker. `error` goes into the run's report.
  void Fail(std::string_view error);

  const std::string& name() const;
  const std::string& run_dir() const;
  State state() const;
  // In state kStopped, the signal that stopped the run.
  int stop_signal() const;
  // In state kFinished: false if this worker came too late to pull the final weights, or if the
  // run ended early with train.weight_dtype = "bf16". The last checkpoint has them.
  bool has_final_weights() const;

 private:
  explicit Client(std::unique_ptr<Participant> impl);

  std::unique_ptr<Participant> impl_;
  int exceptions_at_join_;
};

}  // namespace pawl

#endif  // PAWL_CLIENT_H_
