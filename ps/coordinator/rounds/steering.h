#ifndef PAWL_PS_COORDINATOR_ROUNDS_STEERING_H_
#define PAWL_PS_COORDINATOR_ROUNDS_STEERING_H_

#include <cstdint>

#include "common/base/status.h"
#include "proto/checkpoint.pb.h"
#include "proto/events.pb.h"

namespace pawl {

// Takes an `eval` event into account, if the job has train.monitor. kBadInput if it lacks that
// metric.
Status Steer(const proto::Job& job, const proto::Event& evaluation, proto::Steering& steering);

// Whether train.patience evaluations in a row have had no better value.
bool IsOutOfPatience(const proto::Job& job, const proto::Steering& steering);

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_ROUNDS_STEERING_H_
