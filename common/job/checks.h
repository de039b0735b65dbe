#ifndef PAWL_COMMON_JOB_CHECKS_H_
#define PAWL_COMMON_JOB_CHECKS_H_

#include "common/base/status.h"
#include "common/job/job.h"

namespace pawl {

// The rules that a single setting's declaration cannot express. Call it after the overrides.
Status CheckJob(const LoadedJob& job);

// For a command that starts workers.
Status CheckWorkersHaveAProgram(const LoadedJob& job);

}  // namespace pawl

#endif  // PAWL_COMMON_JOB_CHECKS_H_
