#include "common/run_folder/folder_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <thread>

#include "common/transport/address.h"
#include "common/transport/transport.h"

namespace pawl {
namespace {

bool IsLocked(const Path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file.valid() && flock(file.get(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

}  // namespace

Result<FolderLock> FolderLock::Take(const Path& run_dir, std::string_view role, Duration patience,
                                    bool* met_holder) {
  const Path path = FileOf(run_dir, role);
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  if (!file.valid()) return SystemError("cannot open " + path.string(), errno);
  for (const Time deadline = Now() + patience; flock(file.get(), LOCK_EX | LOCK_NB) != 0;) {
    if (errno != EWOULDBLOCK) return SystemError("cannot lock " + path.string(), errno);
    if (Now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      continue;
    }
    if (met_holder != nullptr) *met_holder = true;
    const Result<std::string> holder = RealFileSystem().ReadFile(path);
    const std::string who = holder.ok() ? holder->substr(0, holder->find('\n')) : "";
    return Status::Failed(fmt::format("{} already has a {}: {}", run_dir.string(), role,
                                      who.empty() ? "just started" : who));
  }
  return FolderLock(path, std::move(file));
}

FolderLock::FolderLock(Path path, Descriptor file)
    : path_(std::move(path)), file_(std::move(file)) {
  struct stat facts = {};
  fstat(file_.get(), &facts);
  inode_ = {facts.st_dev, facts.st_ino};
  // A full disk does not prevent the lock.
  const std::string note =
      fmt::format("pid {} on {}\n{:016x}\n", getpid(), HostName(), NewIncarnation());
  if (ftruncate(file_.get(), 0) != 0 || !file_.WriteAll(note)) return;
  const Result<std::string> written = RealFileSystem().ReadFile(path_);
  if (written.ok() && *written == note) note_ = note;
}

bool FolderLock::IsHeld(const Path& run_dir, std::string_view role) {
  return IsLocked(FileOf(run_dir, role));
}

Path FolderLock::FileOf(const Path& run_dir, std::string_view role) {
  return run_dir / fmt::format("{}.lock", role);
}

bool FolderLock::IsInPlace() const {
  struct stat facts = {};
  if (stat(path_.c_str(), &facts) != 0) return errno != ENOENT && errno != ENOTDIR;
  const bool same_inode = inode_ == std::pair(facts.st_dev, facts.st_ino);
  if (note_.empty()) return same_inode;
  // An NFS server may give a removed file's number to the next.
  const Result<std::string> note = RealFileSystem().ReadFile(path_);
  if (note.ok() && *note != note_) return false;
  // FUSE may number the same file anew. A copy has the note too, but not the lock.
  return same_inode || IsLocked(path_);
}

}  // namespace pawl
