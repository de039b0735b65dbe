#ifndef PAWL_COMMON_PROTOCOL_STANDPOINT_H_
#define PAWL_COMMON_PROTOCOL_STANDPOINT_H_

#include <algorithm>
#include <cstdint>

#include "common/protocol/message.h"

namespace pawl {

inline uint64_t StepOf(const proto::Standpoint& standpoint) { return standpoint.state().step(); }

// Whether that generation's steps, up to the standpoint's, are those that led to it. After a loss,
// two generations may have committed different things as the same step.
inline bool LeadsTo(const proto::Generation& generation, const proto::Standpoint& standpoint) {
  return std::ranges::any_of(standpoint.generations(), [&](const proto::Generation& known) {
    return SameGeneration(known, generation);
  });
}

// Whether the holder is at the standpoint's step, or lacks only its commit.
inline bool CanReach(const proto::Holding& holding, const proto::Standpoint& standpoint) {
  if (!LeadsTo(holding.generation(), standpoint)) return false;
  if (holding.step() == StepOf(standpoint)) return true;
  return holding.step() + 1 == StepOf(standpoint) && standpoint.has_commit() &&
         SameGeneration(holding.generation(), standpoint.generations(0)) &&
         holding.has_ready_attempt() && holding.ready_attempt() == standpoint.commit().attempt();
}

}  // namespace pawl

#endif  // PAWL_COMMON_PROTOCOL_STANDPOINT_H_
