#ifndef PAWL_WORKER_DATA_SOURCE_GLOB_H_
#define PAWL_WORKER_DATA_SOURCE_GLOB_H_

#include <vector>

#include "common/base/status.h"
#include "common/os/file_system.h"

namespace pawl {

// The files that a shell-style pattern matches, sorted by their bytes, or kBadInput if there is
// none. A name that exists means itself, so a job may lie in a folder called "data [2]". A path
// with no wildcard is returned whether it exists or not.
Result<std::vector<Path>> ExpandGlob(const Path& pattern);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_SOURCE_GLOB_H_
