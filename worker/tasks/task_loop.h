#ifndef PAWL_WORKER_TASKS_TASK_LOOP_H_
#define PAWL_WORKER_TASKS_TASK_LOOP_H_

#include <optional>
#include <vector>

#include "common/base/clock.h"
#include "common/device/device.h"
#include "worker/client/participant.h"
#include "worker/data/dataset.h"
#include "worker/data/follow/followed_files.h"
#include "worker/models/built_in.h"

namespace pawl {

// Answers a run's tasks with a built-in model.
class TaskLoop {
 public:
  // What the references name outlives it.
  TaskLoop(const proto::Job& job, Participant& client, Device& device, BuiltInModel& model,
           const Dataset& data, LoadOptions options);

  // Until the run has finished or stopped.
  Status Run();

 private:
  // The next step's batch, if it has been read ahead.
  struct Ahead {
    std::vector<int64_t> indices;
    Batch batch;
  };

  Status Survey(const Duty& duty);
  Status Evaluate(const Task& task);
  Status Train(const Task& task);
  Result<Samples*> TrainingSamples();
  Status Gather(Samples& samples, const Task& task);
  void PinWeights();
  void ReadAhead(Samples& samples, std::optional<SlicePreview> next);
  // Tells the shards the ids that this slice will have in the next step.
  void LookAhead(Samples& samples, const Task& task);
  // Suspends this worker's deadlines meanwhile.
  Status WhilePaused(std::string_view reason, const std::function<Status()>& work);

  Participant& client_;
  Device& device_;
  BuiltInModel& model_;
  const Dataset& data_;
  const LoadOptions options_;
  const Duration pause_limit_;
  std::optional<FollowedFiles> files_;
  std::vector<std::span<const float>> weights_;
  std::vector<std::span<float>> gradients_;
  Batch batch_;
  Ahead ahead_;
  std::pair<uint64_t, uint32_t> expected_;  // The step after the last task's, and its slice.
};

}  // namespace pawl

#endif  // PAWL_WORKER_TASKS_TASK_LOOP_H_
