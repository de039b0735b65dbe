#include "worker/data/follow/arrival.h"

#include <fcntl.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "common/os/descriptor.h"
#include "common/os/mounts.h"
#include "worker/data/source/glob.h"

namespace pawl {
namespace {

// NFS and SMB refuse a lease for reasons of their own.
bool GrantsLeases(const Path& path) {
  const std::string type = FileSystemType(path);
  return !type.starts_with("nfs") && !type.starts_with("smb") && type != "cifs";
}

// The kernel refuses a read lease on a file that is open for writing. It tells that only to the
// file's owner or to root.
bool IsOpenForWriting(const Path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file.valid() || !GrantsLeases(path)) return false;
  // A writer that comes before the close sends a signal. This one is ignored, and SIGIO would kill.
  fcntl(file.get(), F_SETSIG, SIGURG);
  return fcntl(file.get(), F_SETLEASE, F_RDLCK) != 0 && errno == EAGAIN;
}

}  // namespace

Result<std::vector<Path>> ListFollowed(std::span<const std::string> patterns,
                                       std::vector<std::string>& notes,
                                       std::map<Path, FileStamp>* stamps) {
  PAWL_ASSIGN_OR_RETURN(std::vector<Path> paths,
                        ListFiles(patterns, &notes, MatchedFolders::kRead, stamps));
  std::ranges::sort(paths, {}, &Path::native);
  return paths;
}

Result<bool> AwaitFinished(const Path& path, const LoadOptions& options) {
  PAWL_ASSIGN_OR_RETURN(const FileStamp before, FileStamp::Of(path));
  // Another host's clock may be ahead, so the wait is bounded by this one's.
  const auto age = std::chrono::system_clock::now().time_since_epoch() -
                   std::chrono::nanoseconds(before.modified);
  const Time quiet = Now() + kQuietTime - std::clamp<Duration>(age, {}, kQuietTime);
  while (Now() < quiet) {
    if (options.interrupted()) return Status::Cancelled("interrupted");
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  PAWL_ASSIGN_OR_RETURN(const FileStamp after, FileStamp::Of(path));
  return after == before && !IsOpenForWriting(path);
}

}  // namespace pawl
