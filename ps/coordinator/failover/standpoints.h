#ifndef PAWL_PS_COORDINATOR_FAILOVER_STANDPOINTS_H_
#define PAWL_PS_COORDINATOR_FAILOVER_STANDPOINTS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "common/protocol/standpoint.h"
#include "ps/coordinator/rounds/stepper.h"

namespace pawl {

// Standpoints of different plans have nothing to do with each other.
std::string HashOfPlan(const Plan& plan);

// Nothing if `saved`, the state of the newest checkpoint, is further on or lacks files.
std::optional<TrainState> StateAt(const proto::Standpoint& standpoint, const TrainState& saved);

// Makes `generation` the latest that has the standpoint's step.
void HandOver(proto::Standpoint& standpoint, const proto::Generation& generation);

// Moves the standpoint to where the stepper is, and returns whether that is news. After a commit
// it reads the shards' reports, so no other input may come between the two.
bool Follow(proto::Standpoint& standpoint, const Stepper& stepper, const Plan& plan,
            const Roster& roster, const TrainState& saved);

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_FAILOVER_STANDPOINTS_H_
