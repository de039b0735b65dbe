#ifndef PAWL_WORKER_CLIENT_DUTY_H_
#define PAWL_WORKER_CLIENT_DUTY_H_

#include <cstdint>
#include <string>
#include <vector>

#include "common/model/snapshot.h"
#include "proto/wire.pb.h"

namespace pawl {

// What a worker's program is to do beside its tasks. It ends with an Outcome.
struct Duty {
  enum class Kind {
    // The first four are a replica's.
    kRestore,    // Take the weights and the state from `snapshot`.
    kEvaluated,  // Hear record.evaluation.
    kUpdate,     // Apply `sum`, unless the record says that the step was skipped.
    kSnapshot,   // Give a copy of the weights and the state.
    kEvents,
    kFinale,
    kSurvey,  // With data.follow: find what comes after `files`.
  };
  struct Outcome {
    bool stop = false;  // The replica wants the run to finish. It says so from then on.
    Snapshot snapshot;  // For kSnapshot.
    proto::TaskResult::Survey survey;
  };

  Kind kind = Kind::kUpdate;
  uint64_t step = 0;  // The number of steps that the program has applied, or will have restored.
  uint64_t seed = 0;  // The same for every replica.
  proto::StepRecord record;
  // Laid out as the weights. For a buffer it has the start minus the end, or an exact one's new
  // values. The program may write to it and keep it.
  Buffer sum;
  std::vector<bool> present;   // By tensor: whether the sum has anything for it.
  bool snapshot_soon = false;  // For kUpdate: a kSnapshot is likely to come within a few steps.
  Snapshot snapshot;
  std::vector<proto::Event> events;
  std::vector<proto::DataFile> files;
  bool has_final_weights = false;  // For kFinale: whether the program or the client holds them.
};

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_DUTY_H_
