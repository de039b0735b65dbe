#ifndef PAWL_PS_CHECKPOINT_FORMAT_TRAIN_STATE_H_
#define PAWL_PS_CHECKPOINT_FORMAT_TRAIN_STATE_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "common/job/ranges.h"
#include "common/model/batching.h"
#include "common/model/moment.h"
#include "proto/checkpoint.pb.h"

namespace pawl {

// The files that the checkpoint's run had finished with. They have no steps left.
inline std::vector<proto::DataFile> FilesTrainedOn(const proto::Manifest& manifest) {
  const proto::ModelSpec& model = manifest.model();
  std::vector<proto::DataFile> files;
  // Without data.follow, that takes an epoch.
  if (!model.files().empty() && CheckRanges(manifest.job()).ok() &&
      manifest.step() >= Batching(manifest.job(), model.samples()).steps_per_epoch()) {
    files.assign(model.files().begin(), model.files().end());
  }
  for (const proto::DataFile& file : manifest.files()) {
    if (file.first_step() + file.steps() > manifest.step()) continue;
    files.push_back(file);
    files.back().clear_first_step();
    files.back().clear_steps();
  }
  return files;
}

// All that steers training, beside the job and the weights. It changes only at a commit and at the
// end of an evaluation. Every checkpoint holds it whole, so a rollback replays each decision.
struct TrainState {
  static TrainState Of(const proto::Manifest& manifest) {
    TrainState state = {manifest.step(), manifest.position()};
    for (const proto::Unaudited& entry : manifest.unaudited())
      state.unaudited[entry.worker()] = entry;
    state.evaluated = manifest.evaluated();
    state.steering = manifest.steering();
    state.stream_positions = {manifest.stream_positions().begin(),
                              manifest.stream_positions().end()};
    state.files = manifest.job().data().follow()
                      ? std::vector(manifest.files().begin(), manifest.files().end())
                      : FilesTrainedOn(manifest);
    return state;
  }

  // All but the position and the files, which only some runs have.
  void Describe(proto::Manifest& manifest) const {
    manifest.set_step(step);
    for (const auto& [worker, entry] : unaudited) *manifest.add_unaudited() = entry;
    if (evaluated) manifest.set_evaluated(true);
    if (steering.has_monitor()) *manifest.mutable_steering() = steering;
    for (const std::string& stream : stream_positions) manifest.add_stream_positions(stream);
  }

  Moment moment() const { return {step, evaluated}; }

  uint64_t step = 0;              // The number of committed steps.
  proto::BatchPosition position;  // Empty in sync mode, where step k trains on batch k.
  // With faults.audit, by a worker's name: its first step since it last passed an audit.
  std::map<std::string, proto::Unaudited> unaudited;
  bool evaluated = false;  // Where evaluations steer the run: this step's has counted.
  proto::Steering steering;
  // By slice: what its stream's latest reader left for the next. Only workers can read it.
  std::vector<std::string> stream_positions;
  std::vector<proto::DataFile> files;  // For data.follow: those that it has begun, in order.
};

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_FORMAT_TRAIN_STATE_H_
