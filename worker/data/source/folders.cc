#include "worker/data/source/folders.h"

#include <map>

#include <sys/stat.h>

#include "common/os/url.h"
#include "common/store/stores.h"

namespace pawl {
namespace {

FileStamp StampOf(const Store::Object& object) {
  return {object.bytes, object.modified_s * 1'000'000'000};
}

class DiskFolders final : public Folders {
 public:
  bool IsFolder(const Path& path) override { return is_directory(OrHere(path), ignored_); }
  bool IsThere(const Path& path) override { return exists(symlink_status(path, ignored_)); }
  bool IsLink(const Path& path) override { return is_symlink(path, ignored_); }
  Path Canonical(const Path& path) override { return canonical(OrHere(path), ignored_); }
  Result<std::vector<std::string>> List(const Path& folder) override {
    return RealFileSystem().List(OrHere(folder));
  }

 private:
  static Path OrHere(const Path& path) { return path.empty() ? "." : path; }

  std::error_code ignored_;
};

// It lists a folder once, and only if it must: a user may be allowed a part of the bucket alone.
class BucketFolders final : public Folders {
 public:
  bool IsFolder(const Path& path) override {
    if (!IsUrl(path.native())) return false;
    if (!listings_.contains(path.parent_path())) return !Listing(path).empty();
    return Listed(path) != nullptr && Listed(path)->folder;
  }
  bool IsThere(const Path& path) override {
    if (listings_.contains(path.parent_path())) return Listed(path) != nullptr;
    const Status found = RealStore().Stat(path).status();
    if (found.code() != Status::Code::kNotFound) Note(found);
    return found.ok() || IsFolder(path);
  }
  bool IsLink(const Path& /*path*/) override { return false; }
  Path Canonical(const Path& path) override { return path; }
  Result<std::vector<std::string>> List(const Path& folder) override {
    std::vector<std::string> names;
    for (const auto& [name, object] : Listing(folder)) names.push_back(name);
    return names;
  }
  std::optional<FileStamp> ListedStamp(const Path& file) const override {
    if (Listed(file) == nullptr) return std::nullopt;
    return StampOf(*Listed(file));
  }
  Status status() const override { return status_; }

 private:
  using Objects = std::map<std::string, Store::Object>;

  const Objects& Listing(const Path& folder) {
    const auto [entry, is_new] = listings_.try_emplace(folder);
    if (!is_new) return entry->second;
    const auto objects = RealStore().List(folder);
    Note(objects.status());
    // Hadoop leaves an empty object with the name of a folder.
    for (const Store::Object& object : objects.ok() ? *objects : std::vector<Store::Object>()) {
      if (object.folder || !entry->second.contains(object.name))
        entry->second[object.name] = object;
    }
    return entry->second;
  }
  const Store::Object* Listed(const Path& path) const {
    const auto listing = listings_.find(path.parent_path());
    if (listing == listings_.end()) return nullptr;
    const auto found = listing->second.find(path.filename());
    return found == listing->second.end() ? nullptr : &found->second;
  }
  void Note(const Status& outcome) {
    if (status_.ok()) status_ = outcome;
  }

  std::map<Path, Objects> listings_;
  Status status_;
};

}  // namespace

std::unique_ptr<Folders> Folders::For(const Path& pattern) {
  if (IsUrl(pattern.native())) return std::make_unique<BucketFolders>();
  return std::make_unique<DiskFolders>();
}

Result<FileStamp> FileStamp::Of(const Path& path) {
  if (IsUrl(path.native())) {
    PAWL_ASSIGN_OR_RETURN(const Store::Object object, RealStore().Stat(path));
    return StampOf(object);
  }
  struct stat about = {};
  if (stat(path.c_str(), &about) != 0) return SystemError("cannot read " + path.string(), errno);
  return FileStamp{static_cast<uint64_t>(about.st_size),
                   about.st_mtim.tv_sec * 1'000'000'000 + about.st_mtim.tv_nsec};
}

bool IsGone(const Path& file) {
  if (!IsUrl(file.native())) return !DiskFolders().IsThere(file);
  return RealStore().Stat(file).status().code() == Status::Code::kNotFound;
}

}  // namespace pawl
