#ifndef PAWL_WORKER_DATA_SOURCE_STAMP_H_
#define PAWL_WORKER_DATA_SOURCE_STAMP_H_

#include <sys/stat.h>

#include <cstdint>

#include "common/base/status.h"
#include "common/os/file_system.h"

namespace pawl {

// What shows, without reading a file, that it has changed.
struct FileStamp {
  static Result<FileStamp> Of(const Path& path) {
    struct stat about = {};
    if (stat(path.c_str(), &about) != 0) return SystemError("cannot read " + path.string(), errno);
    return FileStamp{static_cast<uint64_t>(about.st_size),
                     about.st_mtim.tv_sec * 1'000'000'000 + about.st_mtim.tv_nsec};
  }
  bool operator==(const FileStamp&) const = default;

  uint64_t bytes = 0;
  int64_t modified = 0;  // In nanoseconds since 1970.
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_SOURCE_STAMP_H_
