#include "worker/data/source/glob.h"

#include <fnmatch.h>

#include <algorithm>

namespace pawl {

Result<std::vector<Path>> ExpandGlob(const Path& pattern) {
  std::vector<Path> paths = {Path()};
  bool expanded = false;
  std::error_code ignored;
  for (const Path& part : pattern) {
    const bool wild = part.native().find_first_of("*?[") != std::string::npos;
    std::vector<Path> longer;
    for (const Path& folder : paths) {
      if (!wild || std::filesystem::exists(folder / part, ignored)) {
        longer.push_back(folder / part);
        continue;
      }
      expanded = true;
      const Path listed = folder.empty() ? "." : folder;
      if (!std::filesystem::is_directory(listed, ignored)) continue;
      const Result<std::vector<std::string>> names = RealFileSystem().List(listed);
      if (!names.ok()) return Status::BadInput(names.status().message());
      for (const std::string& name : *names) {
        if (fnmatch(part.c_str(), name.c_str(), FNM_PERIOD) == 0) longer.push_back(folder / name);
      }
    }
    paths = std::move(longer);
  }
  if (!expanded) return paths;
  // A broken link stays, so that opening it reports it.
  std::erase_if(paths, [&](const Path& path) {
    return !exists(std::filesystem::symlink_status(path, ignored)) ||
           std::filesystem::is_directory(path, ignored);
  });
  if (paths.empty()) return Status::BadInput(pattern.string() + ": no file matches it");
  std::ranges::sort(paths, {}, &Path::native);
  return paths;
}

}  // namespace pawl
