#ifndef PAWL_TOOLS_PAWL_RUN_FOLDER_CLAIM_H_
#define PAWL_TOOLS_PAWL_RUN_FOLDER_CLAIM_H_

#include <optional>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/run_folder/run_folder.h"
#include "tools/pawl/run/health_file.h"

namespace pawl::run {

struct FolderClaim {
  std::optional<FolderLock> lock;  // The supervisor's.
  int stop_signal = 0;             // Instead, if one ended the wait.
};

// For the supervisor of shard 0: takes its lock, and removes the address of a coordinator that is
// gone. A lock may outlive a lost node until its lease runs out, so this waits up to `patience` for
// one that is held. If it does, it says so, keeps `health` fresh, and leaves the signals diverted.
Result<FolderClaim> ClaimRunFolder(const Path& run_dir, Duration patience, HealthFile& health);

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_FOLDER_CLAIM_H_
