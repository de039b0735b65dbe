#ifndef PAWL_COMMON_JOB_PATHS_H_
#define PAWL_COMMON_JOB_PATHS_H_

#include <filesystem>
#include <string>

#include "common/base/status.h"

namespace pawl {

// `path` from the current folder, without "." or ".." or a final slash.
Result<std::filesystem::path> AbsolutePath(const std::filesystem::path& path);

// How the paths of one job file, or of the overrides, are read.
struct PathRules {
  // The absolute form of a setting's value. "~/" is the home folder.
  Result<std::string> Resolve(std::string text) const;

  std::filesystem::path folder;  // Where a relative path starts.
  // A file may come from Windows, where a backslash separates folders.
  bool from_file = false;
};

}  // namespace pawl

#endif  // PAWL_COMMON_JOB_PATHS_H_
