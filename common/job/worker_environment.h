#ifndef PAWL_COMMON_JOB_WORKER_ENVIRONMENT_H_
#define PAWL_COMMON_JOB_WORKER_ENVIRONMENT_H_

#include <optional>
#include <string>

#include "common/base/status.h"
#include "common/job/job.h"

namespace pawl {

// How `pawl run` tells a worker_command which job it works on.
inline constexpr char kWorkerVariable[] = "PAWL_WORKER";

struct WorkerEnvironment {
  // The variable's value. The source's paths must be absolute.
  std::string Encode() const;
  // Nothing if the variable is not set.
  static Result<std::optional<WorkerEnvironment>> Read();

  JobSource source;
  std::string name;
};

}  // namespace pawl

#endif  // PAWL_COMMON_JOB_WORKER_ENVIRONMENT_H_
