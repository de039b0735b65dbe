#ifndef PAWL_COMMON_RUN_FOLDER_RUN_FOLDER_H_
#define PAWL_COMMON_RUN_FOLDER_RUN_FOLDER_H_

#include <string>

#include "common/base/status.h"
#include "common/os/file_system.h"
#include "common/protocol/location.h"
#include "common/run_folder/folder_lock.h"
#include "common/run_folder/run_files.h"
#include "proto/job.pb.h"
#include "proto/wire.pb.h"

// The files through which a run's processes find and trust each other.
namespace pawl {

struct RunIdentity {
  std::string run_id;
  std::string secret;
};

// Makes the run folder, its id and (without cluster.secret_file) its secret, wherever they are
// missing. Processes may race to do so. kBadInput on a file system that cannot hold a run.
Result<RunIdentity> PrepareRunFolder(const proto::Job& job);

// Why a run ends when its path no longer leads to its folder.
Status FolderIsGone(const Path& run_dir);

// Binds this process to the folder that is at `run_dir` now: PrepareRunFolder and Locate will take
// no other for it. Returns the NAME=VALUE that binds a child too. Call it before any thread starts.
std::string BindToRunFolder(const Path& run_dir, const std::string& run_id);
// Drops a binding that this process has inherited.
void UnbindFromRunFolder();

// Whether a run has started in it.
bool IsRunFolder(const Path& folder);
// Whether it is one of the files that a run keeps directly in its folder.
bool IsRunsOwnFile(const Path& file);

// kBadInput if cluster.secret_file is unusable; kNotFound if the run folder has no secret yet.
Result<std::string> ReadSecret(const proto::Job& job);

// Removes the address of a coordinator that died, but never that of one which lives.
void WithdrawCoordinator(const Path& run_dir);

// Looks in the job and the run folder. An address that came with a copy of the folder is not given,
// unless the job itself has both the address and the secret.
Location Locate(const proto::Job& job);

}  // namespace pawl

#endif  // PAWL_COMMON_RUN_FOLDER_RUN_FOLDER_H_
