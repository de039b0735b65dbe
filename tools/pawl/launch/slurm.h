#ifndef PAWL_TOOLS_PAWL_LAUNCH_SLURM_H_
#define PAWL_TOOLS_PAWL_LAUNCH_SLURM_H_

#include <filesystem>
#include <string>

#include "common/base/status.h"
#include "tools/pawl/launch/request.h"

namespace pawl::launch {

// A batch job of the shards, which submits the workers as an array of jobs. Each task runs
// `program` in `folder`, where the overrides' paths start.
Result<std::string> SlurmScript(const Request& request, const std::filesystem::path& program,
                                const std::filesystem::path& folder);

}  // namespace pawl::launch

#endif  // PAWL_TOOLS_PAWL_LAUNCH_SLURM_H_
