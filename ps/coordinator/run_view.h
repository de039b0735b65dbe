#ifndef PAWL_PS_COORDINATOR_RUN_VIEW_H_
#define PAWL_PS_COORDINATOR_RUN_VIEW_H_

#include <optional>

#include "ps/coordinator/failover/twins.h"
#include "ps/coordinator/recovery.h"
#include "ps/coordinator/replicas/replicas.h"
#include "ps/coordinator/rounds/stepper.h"
#include "ps/coordinator/run_end.h"

namespace pawl {

// The coordinator's parts, for those that only read them.
struct RunView {
  uint64_t step() const { return stepper ? stepper->step() : recovery.first_step(); }
  bool enough_workers() const {
    return roster.workers() >= admission.job().cluster().min_workers();
  }

  const Timing& timing;
  const Admission& admission;
  const Roster& roster;
  const TaskBoard& board;
  const Saver& saver;
  const Recovery& recovery;
  const RunEnd& end;
  const std::optional<Stepper>& stepper;  // While the phase is kRunning.
  const std::optional<Replicas>& replicas;
  const std::optional<Twins>& twins;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_RUN_VIEW_H_
