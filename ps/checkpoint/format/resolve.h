#ifndef PAWL_PS_CHECKPOINT_FORMAT_RESOLVE_H_
#define PAWL_PS_CHECKPOINT_FORMAT_RESOLVE_H_

#include <functional>
#include <vector>

#include "common/base/status.h"
#include "common/os/file_system.h"

// Finds checkpoints without changing anything, so it is safe beside a live run. A run folder whose
// run has a store stands for that store.
namespace pawl {

// The folders of a run's checkpoints, whole or not, oldest first. kBadInput unless `run_dir` is a
// folder.
Result<std::vector<Path>> ListCheckpoints(FileSystem& files, const Path& run_dir);

// A checkpoint's folder as it is, or a run folder's newest, whole or not. kBadInput if it is
// neither.
Result<Path> ResolveCheckpoint(FileSystem& files, const Path& given);

// Calls `read` with the folder that `path` resolves to. If that fails because a live run pruned or
// replaced the checkpoint meanwhile, it resolves `path` and calls `read` again.
Status WithCheckpoint(FileSystem& files, const Path& path,
                      const std::function<Status(const Path& folder)>& read);

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_FORMAT_RESOLVE_H_
