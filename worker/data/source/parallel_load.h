#ifndef PAWL_WORKER_DATA_SOURCE_PARALLEL_LOAD_H_
#define PAWL_WORKER_DATA_SOURCE_PARALLEL_LOAD_H_

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "worker/data/source/byte_stream.h"

namespace pawl {

struct LoadOptions {
  // Asked often, from several threads. If it says true, the load returns kCancelled.
  std::function<bool()> interrupted = [] { return false; };
  // Gets progress, warnings, and after a failure a line for each other file that did not load.
  std::function<void(std::string_view)> log = [](std::string_view) {};
};

struct FileLoad {
  std::string where;  // Starts every message about the file.
  std::filesystem::path path;
  // Runs on a thread of its own, and returns kCancelled soon after `cancelled` says true.
  std::function<Status(ByteStream& stream, const std::function<bool()>& cancelled)> read;
};

// Reads the files at once. A failure cancels the other reads, and is what this returns: a
// cancellation never hides it. Of several failures, the earliest in `files` is returned.
Status LoadInParallel(std::span<const FileLoad> files, const LoadOptions& options);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_SOURCE_PARALLEL_LOAD_H_
