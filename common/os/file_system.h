#ifndef PAWL_COMMON_OS_FILE_SYSTEM_H_
#define PAWL_COMMON_OS_FILE_SYSTEM_H_

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/os/file_reader.h"

namespace pawl {

using Path = std::filesystem::path;

// The disk, behind a seam so that a test can fill it or forget what was not synced. A file's
// contents survive a power cut once WriteFile returns; a new, renamed or removed name does once its
// folder is synced. Failures name the path, and a missing one is kNotFound. Thread-safe.
class FileSystem {
 public:
  virtual ~FileSystem() = default;

  virtual Result<std::string> ReadFile(const Path& path) = 0;
  // Creates or truncates, writes and syncs.
  virtual Status WriteFile(const Path& path, std::string_view contents) = 0;
  // With any missing parents.
  virtual Status MakeFolder(const Path& path) = 0;
  virtual Status SyncFolder(const Path& path) = 0;
  // Atomic. It replaces a file, but not a folder that holds something.
  virtual Status Rename(const Path& from, const Path& to) = 0;
  // Gives a file that never changes a second name: a hard link, or else a synced copy.
  virtual Status Link(const Path& from, const Path& to) = 0;
  // A file or a whole tree, and not atomic. A missing path is no failure.
  virtual Status Remove(const Path& path) = 0;
  // The names in a folder, sorted.
  virtual Result<std::vector<std::string>> List(const Path& folder) = 0;

  // Goes up whenever a call fails for a cause that may pass, such as a store that is down. A
  // failure during which it went up is worth another try, whatever its code.
  virtual uint64_t outages() const { return 0; }
};

FileSystem& RealFileSystem();

// kNotFound if there is no regular file at `path`.
Result<std::unique_ptr<FileReader>> OpenDiskFile(const Path& path);

// The real disk, where each call first asks `route` by which path to reach the one that it was
// given. A failure of `route` is the call's. Messages name the given path.
using PathRoute = std::function<Result<Path>(const Path&)>;
std::unique_ptr<FileSystem> MakeRoutedFileSystem(PathRoute route);

// Replaces a file durably, and all or nothing.
Status ReplaceFile(FileSystem& files, const Path& path, std::string_view contents);

}  // namespace pawl

#endif  // PAWL_COMMON_OS_FILE_SYSTEM_H_
