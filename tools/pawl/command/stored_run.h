#ifndef PAWL_TOOLS_PAWL_COMMAND_STORED_RUN_H_
#define PAWL_TOOLS_PAWL_COMMAND_STORED_RUN_H_

#include <optional>

#include "common/base/status.h"
#include "common/os/file_system.h"

namespace pawl {

// The store that a command's RUN_DIR names. Nothing if it is a path on the disk, and no store.
Result<std::optional<Path>> AsStore(const Path& run_dir);

}  // namespace pawl

#endif  // PAWL_TOOLS_PAWL_COMMAND_STORED_RUN_H_
