#ifndef PAWL_COMMON_RUN_FOLDER_RUN_FOLDER_H_
#define PAWL_COMMON_RUN_FOLDER_RUN_FOLDER_H_

#include <optional>
#include <string>
#include <string_view>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/os/descriptor.h"
#include "common/os/file_system.h"
#include "common/protocol/location.h"
#include "common/run_folder/run_files.h"
#include "proto/job.pb.h"
#include "proto/wire.pb.h"

// The files through which a run's processes find and trust each other.
namespace pawl {

// Held until it is destroyed or its process dies, and never stolen.
class FolderLock {
 public:
  // Locks RUN_DIR/`role`.lock. If a holder outlasts `patience`, the failure names its pid and host,
  // and `met_holder` is set.
  static Result<FolderLock> Take(const Path& run_dir, std::string_view role, Duration patience = {},
                                 bool* met_holder = nullptr);
  // It takes the lock for a moment, which is harmless to one who has patience.
  static bool IsHeld(const Path& run_dir, std::string_view role);

 private:
  explicit FolderLock(Descriptor file) : file_(std::move(file)) {}

  Descriptor file_;
};

// A coordinator that was just killed takes a moment to let go.
inline Result<FolderLock> TakeCoordinatorLock(const Path& run_dir, bool* met_holder = nullptr) {
  return FolderLock::Take(run_dir, kCoordinatorRole, std::chrono::seconds(2), met_holder);
}

struct RunIdentity {
  std::string run_id;
  std::string secret;
};

// Makes the run folder, its id and (without cluster.secret_file) its secret, wherever they are
// missing. Processes may race to do so.
Result<RunIdentity> PrepareRunFolder(const proto::Job& job);

// Whether a run has started in it.
bool IsRunFolder(const Path& folder);
// Whether it is one of the files that a run keeps directly in its folder.
bool IsRunsOwnFile(const Path& file);

// kBadInput if cluster.secret_file is unusable; kNotFound if the run folder has no secret yet.
Result<std::string> ReadSecret(const proto::Job& job);

// For the holder of the coordinator's lock.
Status PublishCoordinator(const Path& run_dir, const proto::Endpoint& endpoint);
// Returns whether there was an address, which only a coordinator that died leaves behind.
bool WithdrawCoordinator(const Path& run_dir);

// Looks in the job and the run folder.
Location Locate(const proto::Job& job);

}  // namespace pawl

#endif  // PAWL_COMMON_RUN_FOLDER_RUN_FOLDER_H_
