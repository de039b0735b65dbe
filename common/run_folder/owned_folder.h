#ifndef PAWL_COMMON_RUN_FOLDER_OWNED_FOLDER_H_
#define PAWL_COMMON_RUN_FOLDER_OWNED_FOLDER_H_

#include <atomic>
#include <memory>

#include "common/base/status.h"
#include "common/os/descriptor.h"
#include "common/os/file_system.h"
#include "common/run_folder/run_folder.h"

namespace pawl {

// The run folder as its coordinator holds it. A user may remove or move it and start another run at
// that path, so nothing is done by the path: each call checks that the lock is still in its place,
// and then goes through a descriptor of the folder, in case it is replaced in between. Thread-safe.
class OwnedFolder {
 public:
  // Takes the coordinator's lock.
  static Result<std::shared_ptr<OwnedFolder>> Take(const Path& run_dir);

  const Path& path() const { return path_; }

  // Looks whether path() still leads to this folder. Once it has failed it always does. It blocks.
  Status Check();
  // Whether a check has failed. It does not block.
  bool gone() const { return gone_; }

  // After a check, a path to this very folder, whatever becomes of path().
  Result<Path> Pin();
  // Reaches whatever is under path() through Pin().
  FileSystem& files() { return *files_; }

 private:
  OwnedFolder(Path path, Descriptor folder, FolderLock lock);
  Result<Path> Route(const Path& path);

  const Path path_;
  const Descriptor folder_;
  Path pinned_;
  const FolderLock lock_;
  const std::unique_ptr<FileSystem> files_;
  std::atomic<bool> gone_ = false;
};

}  // namespace pawl

#endif  // PAWL_COMMON_RUN_FOLDER_OWNED_FOLDER_H_
