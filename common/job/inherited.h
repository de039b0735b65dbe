#ifndef PAWL_COMMON_JOB_INHERITED_H_
#define PAWL_COMMON_JOB_INHERITED_H_

#include "common/base/status.h"
#include "common/job/job.h"

// A user may edit the job file while its run goes on. A process that `pawl run` restarts must not
// see that, or a fault would change the result.
namespace pawl {

// Puts the job file's text into this process's environment, for its children. A file too long for
// an environment variable is left for them to read. Call it before any thread starts.
void HandDownJob(const LoadedJob& job);

// LoadJob, but from the text that was handed down if that is of the same file.
Result<LoadedJob> LoadInheritedJob(const JobSource& source);

}  // namespace pawl

#endif  // PAWL_COMMON_JOB_INHERITED_H_
