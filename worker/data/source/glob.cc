#include "worker/data/source/glob.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <deque>
#include <set>

#include "worker/data/source/byte_stream.h"

namespace pawl {
namespace {

bool IsFolder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path.empty() ? "." : path, ignored);
}

// A broken link is there, so that opening it reports it.
bool IsThere(const Path& path) {
  std::error_code ignored;
  return exists(std::filesystem::symlink_status(path, ignored));
}

// Spark and Hadoop keep their markers and unfinished output under names that start with `_`.
bool MatchesName(const std::string& part, const std::string& name) {
  const bool open = part.starts_with('*') || part.starts_with('?') || part.starts_with("[!") ||
                    part.starts_with("[^");
  return !(open && name.starts_with('_')) && fnmatch(part.c_str(), name.c_str(), FNM_PERIOD) == 0;
}

Status AddMatches(const Path& folder, const std::string& part, std::vector<Path>& paths) {
  if (!IsFolder(folder)) return {};
  Result<std::vector<std::string>> names = RealFileSystem().List(folder.empty() ? "." : folder);
  if (!names.ok()) return IsFolder(folder) ? Status::BadInput(names.status().message()) : Status();
  std::ranges::sort(*names);
  for (const std::string& name : *names) {
    if (MatchesName(part, name)) paths.push_back(folder / name);
  }
  return {};
}

// Adds the matches in `top` and in every folder below it. A folder is read once, under its own name
// if that is below `top`, and a link that leads back up is not followed.
Status AddMatchesBelow(const Path& top, const std::string& part, std::vector<Path>& paths) {
  std::error_code ignored;
  std::set<Path> seen;
  Path above = std::filesystem::canonical(top.empty() ? "." : top, ignored);
  while (above.has_relative_path()) seen.insert(above = above.parent_path());
  for (std::deque<Path> waiting = {top}; !waiting.empty();) {
    const Path folder = std::move(waiting.front());
    waiting.pop_front();
    if (!seen.insert(std::filesystem::canonical(folder.empty() ? "." : folder, ignored)).second) {
      continue;
    }
    if (part.empty()) {
      paths.push_back(folder);
    } else {
      PAWL_RETURN_IF_ERROR(AddMatches(folder, part, paths));
    }
    std::vector<Path> inside;
    PAWL_RETURN_IF_ERROR(AddMatches(folder, "*", inside));
    for (Path& path : inside) {
      if (!IsFolder(path)) continue;
      const bool link = std::filesystem::is_symlink(path, ignored);
      waiting.insert(link ? waiting.end() : waiting.begin(), std::move(path));
    }
  }
  return {};
}

struct Matches {
  std::vector<Path> paths = {Path()};
  bool searched = false;  // If not, there is one path, which need not exist.
};

Result<Matches> MatchParts(const Path& pattern) {
  Matches matches;
  for (auto part = pattern.begin(); part != pattern.end(); ++part) {
    const std::string& text = part->native();
    const bool wild = text.find_first_of("*?[") != std::string::npos;
    std::vector<Path> longer;
    for (const Path& folder : matches.paths) {
      if (!wild || IsThere(folder / text)) {
        longer.push_back(folder / text);
        continue;
      }
      matches.searched = true;
      if (!text.starts_with("**")) {
        PAWL_RETURN_IF_ERROR(AddMatches(folder, text, longer));
        continue;
      }
      const bool folders = text == "**" && std::next(part) != pattern.end();
      PAWL_RETURN_IF_ERROR(AddMatchesBelow(folder, folders ? "" : text, longer));
    }
    matches.paths = std::move(longer);
  }
  return matches;
}

Result<Matches> MatchFiles(const Path& pattern) {
  PAWL_ASSIGN_OR_RETURN(Matches matches, MatchParts(pattern));
  if (!matches.searched && !IsFolder(matches.paths[0])) return matches;
  std::vector<Path>& paths = matches.paths;
  std::erase_if(paths, [](const Path& path) { return !IsThere(path) || IsEmptyFile(path); });
  if (std::ranges::all_of(paths, IsFolder)) {
    std::vector<Path> below;
    for (const Path& folder : paths) PAWL_RETURN_IF_ERROR(AddMatchesBelow(folder, "*", below));
    std::erase_if(below, IsEmptyFile);
    paths = std::move(below);
  }
  std::erase_if(paths, IsFolder);
  std::ranges::sort(paths, {}, &Path::native);
  paths.erase(std::unique(paths.begin(), paths.end()), paths.end());
  matches.searched = true;
  return matches;
}

}  // namespace

Result<std::vector<Path>> ExpandGlob(const Path& pattern) {
  PAWL_ASSIGN_OR_RETURN(Matches matches, MatchFiles(pattern));
  if (!matches.paths.empty()) return std::move(matches.paths);
  return Status::BadInput(
      fmt::format("{}: {}; empty files and names that start with _ or . do not count",
                  pattern.string(), IsFolder(pattern) ? "it has no file" : "no file matches it"));
}

Result<std::vector<Path>> ListFiles(std::span<const std::string> patterns) {
  std::vector<Path> files;
  std::set<Path> listed;
  for (const std::string& pattern : patterns) {
    PAWL_ASSIGN_OR_RETURN(const Matches matches, MatchFiles(pattern));
    for (const Path& path : matches.paths) {
      const bool counts = matches.searched || (IsThere(path) && !IsEmptyFile(path));
      if (counts && listed.insert(path).second) files.push_back(path);
    }
  }
  return files;
}

bool IsEmptyFile(const Path& path) {
  constexpr uint64_t kLargestEmptyArchive = 512;  // gzip's header may hold a name.
  std::error_code error;
  const uint64_t bytes = std::filesystem::file_size(path, error);
  if (error || bytes > kLargestEmptyArchive) return false;
  const Result<std::unique_ptr<ByteStream>> stream = ByteStream::OpenFile(path);
  if (!stream.ok()) return false;
  std::array<uint8_t, 1> first = {};
  const Result<size_t> count = (*stream)->Read(first);
  return count.ok() && *count == 0;
}

}  // namespace pawl
