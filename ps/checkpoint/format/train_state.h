#ifndef PAWL_PS_CHECKPOINT_FORMAT_TRAIN_STATE_H_
#define PAWL_PS_CHECKPOINT_FORMAT_TRAIN_STATE_H_

#include <cstdint>
#include <map>
#include <string>

#include "proto/checkpoint.pb.h"

namespace pawl {

// All that steers training, beside the job and the weights. It changes only at a commit and every
// checkpoint holds it whole, so a rollback replays each decision.
struct TrainState {
  static TrainState Of(const proto::Manifest& manifest) {
    TrainState state = {manifest.step(), manifest.position()};
    for (const proto::Unaudited& entry : manifest.unaudited())
      state.unaudited[entry.worker()] = entry;
    return state;
  }

  uint64_t step = 0;              // The number of committed steps.
  proto::BatchPosition position;  // Empty in sync mode, where step k trains on batch k.
  // With faults.audit, by a worker's name: its first step since it last passed an audit.
  std::map<std::string, proto::Unaudited> unaudited;
};

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_FORMAT_TRAIN_STATE_H_
