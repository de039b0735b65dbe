#include "worker/data/source/left_out.h"

#include <algorithm>

#include "common/base/strings.h"

namespace pawl {
namespace {

bool IsMarker(const Path& path) {
  constexpr std::string_view kStarts[] = {
      "_SUCCESS",        "_temporary", "_metadata",   "_common_metadata",
      "_spark_metadata", "_started_",  "_committed_", "."};
  const std::string name = path.filename();
  return name.ends_with(".crc") || name.ends_with("_$folder$") ||
         std::ranges::any_of(kStarts, [&](auto start) { return name.starts_with(start); });
}

// "2 files: a, b"
std::string Counted(const std::vector<Path>& paths, std::string_view noun) {
  constexpr size_t kMostNamed = 3;
  std::string text = fmt::format("{} {}{}", paths.size(), noun, paths.size() == 1 ? "" : "s");
  for (size_t i = 0; i < std::min(paths.size(), kMostNamed); ++i) {
    text += (i == 0 ? ": " : ", ") + Printable(paths[i].native());
  }
  return paths.size() > kMostNamed ? text + ", ..." : text;
}

}  // namespace

void LeftOut::Forget(std::span<const Path> files) {
  for (const Path& file : files) {
    for (Path path = file; path.has_relative_path(); path = path.parent_path()) {
      underscored.erase(path);
      folders.erase(path);
    }
  }
}

std::vector<std::string> LeftOut::Notes() const {
  std::vector<Path> files, skipped_folders, parquet;
  for (const Path& path : underscored) {
    std::error_code ignored;
    if (!IsMarker(path)) (is_directory(path, ignored) ? skipped_folders : files).push_back(path);
  }
  for (const Path& path : empty) {
    if (!IsMarker(path)) (path.extension() == ".parquet" ? parquet : files).push_back(path);
  }
  std::vector<std::string> notes;
  const auto note = [&](std::string_view start, const std::vector<Path>& paths,
                        std::string_view noun, std::string_view why) {
    if (!paths.empty()) notes.push_back(fmt::format("{} {}; {}", start, Counted(paths, noun), why));
  };
  note("skipped", files, "file", "empty files and names that start with _ do not count");
  note("skipped", skipped_folders, "folder", "names that start with _ do not count");
  note("warning: skipped", parquet, "empty Parquet file",
       "even one with no rows has some bytes, so its writer has failed or not finished");
  note("warning: skipped", {folders.begin(), folders.end()}, "folder",
       "a pattern that also matches files takes only those, and ** reaches the files in folders");
  return notes;
}

}  // namespace pawl
