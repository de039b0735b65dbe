#ifndef PAWL_TOOLS_PAWL_RUN_LOCAL_ROLE_PLACEMENT_H_
#define PAWL_TOOLS_PAWL_RUN_LOCAL_ROLE_PLACEMENT_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/os/file_system.h"

// What a scheduler has given this process: its index, and its GPUs.
namespace pawl::run {

// As getenv.
using Environment = std::function<const char*(const char* name)>;

// From Slurm, Open MPI, a Kubernetes indexed job or TF_CONFIG. Nothing if none of them gives one.
// kBadInput if one is malformed, or two disagree, except that Open MPI overrules Slurm.
Result<std::optional<uint32_t>> IndexFromScheduler(const Environment& environment);

// A value of CUDA_VISIBLE_DEVICES for each GPU that this process may use: the entries of that
// variable, or else a number for each GPU's file in `devices`. It does not load CUDA.
std::vector<std::string> VisibleGpus(const Environment& environment, const Path& devices = "/dev");

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_LOCAL_ROLE_PLACEMENT_H_
