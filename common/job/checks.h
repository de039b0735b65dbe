#ifndef PAWL_COMMON_JOB_CHECKS_H_
#define PAWL_COMMON_JOB_CHECKS_H_

#include "common/base/status.h"
#include "common/job/job.h"

namespace pawl {

// The rules that a single setting's declaration cannot express. Call it after the overrides.
Status CheckJob(const LoadedJob& job);

// For a command that starts a shard.
Status CheckHasShard(const LoadedJob& job, uint32_t shard, uint32_t replica);

// For a command that starts workers.
Status CheckWorkersHaveAProgram(const LoadedJob& job);

// Whether an entry of data.numeric, data.categorical or data.lists is a pattern, unless a column
// has that very name.
bool MayBePattern(std::string_view column);

}  // namespace pawl

#endif  // PAWL_COMMON_JOB_CHECKS_H_
