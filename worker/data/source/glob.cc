#include "worker/data/source/glob.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <deque>
#include <functional>
#include <iterator>
#include <set>

#include "common/os/url.h"
#include "worker/data/source/byte_stream.h"
#include "worker/data/source/folders.h"
#include "worker/data/source/lake_tables.h"
#include "worker/data/source/repeats.h"

namespace pawl {
namespace {

constexpr uint64_t kLargestEmptyArchive = 512;  // gzip's header may hold a name.

// Spark and Hadoop keep their markers and unfinished output under names that start with `_`.
bool IsUnderscored(const std::string& part, const std::string& name) {
  const bool open = part.starts_with('*') || part.starts_with('?') || part.starts_with("[!") ||
                    part.starts_with("[^");
  return open && name.starts_with('_');
}

struct Matches {
  std::vector<Path> paths = {Path()};
  bool searched = false;  // If not, there is one path, which need not exist.
  std::set<Path> underscored;
};

// Whether it ends in `**` or `**/*`, and so matches the files of every folder that it matches.
bool MatchesAllBelow(const Path& pattern) {
  return pattern.filename() == "**" ||
         (pattern.filename() == "*" && pattern.parent_path().filename() == "**");
}

// For the files of one pattern.
class Search {
 public:
  explicit Search(const Path& pattern) : place_(Folders::For(pattern)) {}

  Result<Matches> Run(const Path& pattern, MatchedFolders rule, LeftOut& left_out) {
    if (IsUrl(pattern.native())) PAWL_RETURN_IF_ERROR(CheckUrl(pattern.native()));
    Result<Matches> matches = MatchFiles(pattern, rule, left_out);
    PAWL_RETURN_IF_ERROR(place_->status());
    return matches;
  }

  const Folders& place() const { return *place_; }
  bool IsFolder(const Path& path) { return place_->IsFolder(path); }
  // Whether the one path of a pattern that needed no search is a file with something in it.
  bool Counts(const Path& path) { return place_->IsThere(path) && !IsEmpty(path); }

 private:
  bool IsEmpty(const Path& path) const {
    const std::optional<FileStamp> stamp = place_->ListedStamp(path);
    return (!stamp || stamp->bytes <= kLargestEmptyArchive) && IsEmptyFile(path);
  }

  // Whether it is a link to a folder that it lies in.
  bool LeadsUp(const Path& folder) {
    if (!place_->IsLink(folder)) return false;
    const Path target = place_->Canonical(folder);
    const Path inside = place_->Canonical(folder.parent_path());
    return std::ranges::mismatch(target, inside).in1 == target.end();
  }

  Status AddMatches(const Path& folder, const std::string& part, std::vector<Path>& paths,
                    std::set<Path>& underscored) {
    if (!IsFolder(folder)) return {};
    Result<std::vector<std::string>> names = place_->List(folder);
    if (!names.ok())
      return IsFolder(folder) ? Status::BadInput(names.status().message()) : Status();
    std::ranges::sort(*names);
    for (const std::string& name : *names) {
      if (fnmatch(part.c_str(), name.c_str(), FNM_PERIOD) != 0) continue;
      if (IsUnderscored(part, name)) {
        underscored.insert(folder / name);
      } else {
        paths.push_back(folder / name);
      }
    }
    return {};
  }

  // Adds the matches in `top` and in every folder below it. A folder is read once, under its own
  // name if that is below `top`, and a link that leads back up is not followed.
  Status AddMatchesBelow(const Path& top, const std::string& part, std::vector<Path>& paths,
                         std::set<Path>& underscored) {
    std::set<Path> seen;
    Path above = place_->Canonical(top);
    while (above.has_relative_path()) seen.insert(above = above.parent_path());
    for (std::deque<Path> waiting = {top}; !waiting.empty();) {
      const Path folder = std::move(waiting.front());
      waiting.pop_front();
      if (!seen.insert(place_->Canonical(folder)).second) {
        continue;
      }
      if (part.empty()) {
        paths.push_back(folder);
      } else {
        PAWL_RETURN_IF_ERROR(AddMatches(folder, part, paths, underscored));
      }
      std::vector<Path> inside;
      std::set<Path> passed;
      PAWL_RETURN_IF_ERROR(AddMatches(folder, "*", inside, passed));
      std::ranges::copy_if(passed, std::inserter(underscored, underscored.end()),
                           [&](const Path& path) { return IsFolder(path); });
      for (Path& path : inside) {
        if (!IsFolder(path)) continue;
        const bool link = place_->IsLink(path);
        waiting.insert(link ? waiting.end() : waiting.begin(), std::move(path));
      }
    }
    return {};
  }

  Result<Matches> MatchParts(Path pattern) {
    Matches matches;
    if (IsUrl(pattern.native())) {
      const Path& bucket = matches.paths[0] = BucketOf(pattern.native());
      pattern = Path(pattern.native().substr(bucket.native().size())).relative_path();
      if (!pattern.has_filename()) pattern = pattern.parent_path();
    }
    for (auto part = pattern.begin(); part != pattern.end(); ++part) {
      const std::string& text = part->native();
      const bool wild = text.find_first_of("*?[") != std::string::npos;
      std::vector<Path> longer;
      for (const Path& folder : matches.paths) {
        if (!wild || place_->IsThere(folder / text)) {
          longer.push_back(folder / text);
          continue;
        }
        matches.searched = true;
        if (!text.starts_with("**")) {
          PAWL_RETURN_IF_ERROR(AddMatches(folder, text, longer, matches.underscored));
          continue;
        }
        const bool folders = text == "**" && std::next(part) != pattern.end();
        PAWL_RETURN_IF_ERROR(
            AddMatchesBelow(folder, folders ? "" : text, longer, matches.underscored));
      }
      matches.paths = std::move(longer);
      if (std::next(part) != pattern.end())
        std::erase_if(matches.underscored, [&](const Path& path) { return !IsFolder(path); });
    }
    return matches;
  }

  Result<std::vector<Path>> FilesBelow(const Path& folder, LeftOut& left_out) {
    std::vector<Path> files;
    PAWL_RETURN_IF_ERROR(AddMatchesBelow(folder, "*", files, left_out.underscored));
    std::erase_if(files, [&](const Path& path) { return IsFolder(path); });
    std::erase_if(files, [&](const Path& file) {
      if (!IsEmpty(file)) return false;
      left_out.empty.insert(file);
      return true;
    });
    return files;
  }

  // Whether leaving the folder out loses a file, or might.
  bool HasOtherFiles(const Path& folder, const std::set<Path>& files) {
    LeftOut ignored;
    const Result<std::vector<Path>> below = FilesBelow(folder, ignored);
    return !below.ok() ||
           !std::ranges::all_of(*below, [&](const Path& file) { return files.contains(file); });
  }

  Result<Matches> MatchFiles(const Path& pattern, MatchedFolders rule, LeftOut& left_out) {
    PAWL_ASSIGN_OR_RETURN(Matches matches, MatchParts(pattern));
    if (!matches.searched && !IsFolder(matches.paths[0])) return matches;
    left_out.underscored.merge(matches.underscored);
    std::set<Path> files;
    std::vector<Path> folders;
    for (const Path& path : matches.paths) {
      if (IsFolder(path)) {
        folders.push_back(path);
      } else if (place_->IsThere(path)) {
        (IsEmpty(path) ? left_out.empty : files).insert(path);
      }
    }
    const bool mixed = !files.empty();
    if (mixed && MatchesAllBelow(pattern)) folders.clear();
    if (mixed) std::erase_if(folders, [&](const Path& path) { return LeadsUp(path); });
    for (const Path& folder : folders) {
      if (mixed && rule == MatchedFolders::kLeftOut) {
        if (HasOtherFiles(folder, files)) left_out.folders.insert(folder);
        continue;
      }
      PAWL_ASSIGN_OR_RETURN(const std::vector<Path> below, FilesBelow(folder, left_out));
      files.insert(below.begin(), below.end());
    }
    matches.paths.assign(files.begin(), files.end());
    std::ranges::sort(matches.paths, {}, &Path::native);
    PAWL_RETURN_IF_ERROR(RefuseLakeTables(*Folders::For(pattern), matches.paths));
    matches.searched = true;
    return matches;
  }

  const std::unique_ptr<Folders> place_;
};

}  // namespace

Result<std::vector<Path>> ExpandGlob(const Path& pattern, MatchedFolders folders,
                                     LeftOut* left_out) {
  LeftOut unasked;
  Search search(pattern);
  PAWL_ASSIGN_OR_RETURN(Matches matches,
                        search.Run(pattern, folders, left_out ? *left_out : unasked));
  if (!matches.paths.empty()) return std::move(matches.paths);
  return Status::BadInput(fmt::format(
      "{}: {}; empty files and names that start with _ or . do not count", pattern.string(),
      search.IsFolder(pattern) ? "it has no file" : "no file matches it"));
}

Result<std::vector<Path>> ListFiles(std::span<const std::string> patterns,
                                    std::vector<std::string>* notes, MatchedFolders folders,
                                    std::map<Path, FileStamp>* stamps) {
  std::vector<Path> files;
  std::set<Path> listed;
  LeftOut left_out;
  RepeatWatch repeats;
  for (const std::string& pattern : patterns) {
    Search search(pattern);
    PAWL_ASSIGN_OR_RETURN(const Matches matches, search.Run(pattern, folders, left_out));
    const size_t before = files.size();
    for (const Path& path : matches.paths) {
      const bool counts = matches.searched || search.Counts(path);
      if (counts && listed.insert(path).second) files.push_back(path);
      if (const auto stamp = search.place().ListedStamp(path); stamp && stamps)
        (*stamps)[path] = *stamp;
    }
    PAWL_RETURN_IF_ERROR(search.place().status());
    if (notes) repeats.See(pattern, std::span(files).subspan(before));
  }
  if (notes) {
    left_out.Forget(files);
    std::ranges::move(left_out.Notes(), std::back_inserter(*notes));
    std::ranges::move(repeats.Notes(), std::back_inserter(*notes));
  }
  return files;
}

bool IsEmptyFile(const Path& path) {
  const Result<FileStamp> stamp = FileStamp::Of(path);
  if (!stamp.ok() || stamp->bytes > kLargestEmptyArchive) return false;
  const Result<std::unique_ptr<ByteStream>> stream = ByteStream::OpenFile(path);
  if (!stream.ok()) return false;
  std::array<uint8_t, 1> first = {};
  const Result<size_t> count = (*stream)->Read(first);
  return count.ok() && *count == 0;
}

}  // namespace pawl
