#ifndef PAWL_WORKER_DATA_SOURCE_STAMP_H_
#define PAWL_WORKER_DATA_SOURCE_STAMP_H_

#include <cstdint>

#include "common/base/status.h"
#include "common/os/file_system.h"

namespace pawl {

// What shows, without reading a file, that it has changed.
struct FileStamp {
  // Also of a URL.
  static Result<FileStamp> Of(const Path& path);
  bool operator==(const FileStamp&) const = default;

  uint64_t bytes = 0;
  int64_t modified = 0;  // In nanoseconds since 1970.
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_SOURCE_STAMP_H_
