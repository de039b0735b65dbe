#ifndef PAWL_TOOLS_PAWL_RUN_FINISHED_RUN_H_
#define PAWL_TOOLS_PAWL_RUN_FINISHED_RUN_H_

#include "proto/job.pb.h"

namespace pawl::run {

// Returns whether the run has nothing more to do, and if so says that, and what has changed in
// vain. A record that cannot be read is left for the coordinator to report.
bool SayIfFinished(const proto::Job& job);

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_FINISHED_RUN_H_
