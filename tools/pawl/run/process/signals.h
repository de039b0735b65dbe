#ifndef PAWL_TOOLS_PAWL_RUN_PROCESS_SIGNALS_H_
#define PAWL_TOOLS_PAWL_RUN_PROCESS_SIGNALS_H_

#include "common/base/status.h"
#include "common/os/descriptor.h"

namespace pawl::run {

// Blocks the signals that `pawl run` handles, and returns the descriptor that they arrive on.
Result<Descriptor> DivertSignals();

// The next that has arrived, or 0. SIGCHLD is left out, since it serves only to end a poll.
int TakeSignal(const Descriptor& signals);

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_PROCESS_SIGNALS_H_
