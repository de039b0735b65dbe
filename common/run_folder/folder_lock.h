#ifndef PAWL_COMMON_RUN_FOLDER_FOLDER_LOCK_H_
#define PAWL_COMMON_RUN_FOLDER_FOLDER_LOCK_H_

#include <sys/types.h>

#include <string>
#include <string_view>
#include <utility>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/os/descriptor.h"
#include "common/os/file_system.h"
#include "common/run_folder/run_files.h"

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
  static Path FileOf(const Path& run_dir, std::string_view role);

  // False if its path now leads to no file, or to another. A disk error proves neither. It blocks.
  bool IsInPlace() const;

 private:
  FolderLock(Path path, Descriptor file);

  Path path_;
  Descriptor file_;
  std::pair<dev_t, ino_t> inode_;
  std::string note_;  // What the file holds. Empty if the disk had no room for it.
};

// A coordinator that was just killed takes a moment to let go.
inline Result<FolderLock> TakeCoordinatorLock(const Path& run_dir, bool* met_holder = nullptr) {
  return FolderLock::Take(run_dir, kCoordinatorRole, std::chrono::seconds(2), met_holder);
}

}  // namespace pawl

#endif  // PAWL_COMMON_RUN_FOLDER_FOLDER_LOCK_H_
