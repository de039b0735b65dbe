#ifndef PAWL_WORKER_DATA_FOLLOW_ARRIVAL_H_
#define PAWL_WORKER_DATA_FOLLOW_ARRIVAL_H_

#include <chrono>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/os/file_system.h"
#include "worker/data/source/parallel_load.h"
#include "worker/data/source/stamp.h"

namespace pawl {

// The patterns' files, sorted by their paths' bytes.
Result<std::vector<Path>> ListFollowed(std::span<const std::string> patterns,
                                       std::vector<std::string>& notes,
                                       std::map<Path, FileStamp>* stamps = nullptr);

// A file counts as finished once it has not changed for this long.
inline constexpr Duration kQuietTime = std::chrono::seconds(3);

// Whether the file's writer is done: no process of this host has it open for writing, and it has
// been quiet. For a young file it waits until that shows. kNotFound if the file has gone.
Result<bool> AwaitFinished(const Path& path, const LoadOptions& options);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_FOLLOW_ARRIVAL_H_
