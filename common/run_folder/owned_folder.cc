#include "common/run_folder/owned_folder.h"

#include <fcntl.h>
#include <unistd.h>

namespace pawl {

Result<std::shared_ptr<OwnedFolder>> OwnedFolder::Take(const Path& run_dir) {
  PAWL_ASSIGN_OR_RETURN(FolderLock lock, TakeCoordinatorLock(run_dir));
  Descriptor folder(open(run_dir.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!folder.valid()) return SystemError("cannot open " + run_dir.string(), errno);
  return std::shared_ptr<OwnedFolder>(new OwnedFolder(run_dir, std::move(folder), std::move(lock)));
}

OwnedFolder::OwnedFolder(Path path, Descriptor folder, FolderLock lock)
    : path_(std::move(path)),
      folder_(std::move(folder)),
      pinned_(fmt::format("/proc/self/fd/{}", folder_.get())),
      lock_(std::move(lock)),
      files_(MakeRoutedFileSystem([this](const Path& given) { return Route(given); })) {
  // Without /proc only the checks are left.
  if (access((pinned_ / kIdName).c_str(), F_OK) != 0) pinned_ = path_;
}

Status OwnedFolder::Check() {
  if (!gone_ && !lock_.IsInPlace()) gone_ = true;
  return gone_ ? FolderIsGone(path_) : Status();
}

Result<Path> OwnedFolder::Pin() {
  PAWL_RETURN_IF_ERROR(Check());
  return pinned_;
}

Result<Path> OwnedFolder::Route(const Path& path) {
  const Path within = path.lexically_relative(path_);
  if (within.empty() || *within.begin() == "..") return path;
  PAWL_ASSIGN_OR_RETURN(const Path pinned, Pin());
  return pinned / within;
}

}  // namespace pawl
