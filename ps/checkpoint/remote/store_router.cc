#include "ps/checkpoint/remote/store_router.h"

#include <algorithm>

#include "common/os/url.h"
#include "common/run_folder/run_files.h"
#include "common/store/stores.h"

namespace pawl {
namespace {

// Where the store that has this path may begin: at the path itself, or before one of a run's own
// names. The nearest comes first.
std::vector<std::string> PossibleRoots(const Path& given) {
  constexpr int kDeepest = 4;  // checkpoints/step-N/DATABASE/FILE
  Path path = given.has_filename() || !given.has_relative_path() ? given : given.parent_path();
  std::vector<std::string> roots = {path};
  for (int depth = 0; depth < kDeepest && path.has_filename(); ++depth) {
    const Path name = path.filename();
    path = path.parent_path();
    if (name == kCheckpointsName || name == kBestName || (name == kRecordName && depth == 0))
      roots.push_back(path);
  }
  std::erase_if(roots, [&](const std::string& root) {
    return root.empty() || IsUrl(root) != IsUrl(given.native());
  });
  return roots;
}

}  // namespace

Result<std::string> StoreRouter::ReadFile(const Path& path) {
  PAWL_ASSIGN_OR_RETURN(const Storage storage, Route(path));
  return storage.files.ReadFile(path);
}

Status StoreRouter::WriteFile(const Path& path, std::string_view contents) {
  PAWL_ASSIGN_OR_RETURN(const Storage storage, Route(path));
  return storage.files.WriteFile(path, contents);
}

Status StoreRouter::MakeFolder(const Path& path) {
  PAWL_ASSIGN_OR_RETURN(const Storage storage, Route(path));
  return storage.files.MakeFolder(path);
}

Status StoreRouter::SyncFolder(const Path& path) {
  PAWL_ASSIGN_OR_RETURN(const Storage storage, Route(path));
  return storage.files.SyncFolder(path);
}

Status StoreRouter::Rename(const Path& from, const Path& to) {
  PAWL_ASSIGN_OR_RETURN(const Storage storage, Route(from));
  return storage.files.Rename(from, to);
}

Status StoreRouter::Link(const Path& from, const Path& to) {
  PAWL_ASSIGN_OR_RETURN(const Storage storage, Route(from));
  return storage.files.Link(from, to);
}

Status StoreRouter::Remove(const Path& path) {
  PAWL_ASSIGN_OR_RETURN(const Storage storage, Route(path));
  return storage.files.Remove(path);
}

Result<std::vector<std::string>> StoreRouter::List(const Path& folder) {
  PAWL_ASSIGN_OR_RETURN(const Storage storage, Route(folder));
  return storage.files.List(folder);
}

Result<std::unique_ptr<DatabaseWriter>> StoreRouter::Create(const Path& folder) {
  PAWL_ASSIGN_OR_RETURN(const Storage storage, Route(folder));
  return storage.databases.Create(folder);
}

Result<std::unique_ptr<DatabaseReader>> StoreRouter::Open(const Path& folder,
                                                          const proto::SavedShard& saved) {
  PAWL_ASSIGN_OR_RETURN(const Storage storage, Route(folder));
  return storage.databases.Open(folder, saved);
}

Result<std::unique_ptr<DatabaseReader>> StoreRouter::OpenThrough(Databases& source,
                                                                 const Path& folder,
                                                                 const proto::SavedShard& saved) {
  return local_.databases.OpenThrough(source, folder, saved);
}

Result<std::unique_ptr<FileReader>> StoreRouter::OpenFile(const Path& path) {
  const Result<Storage> storage = Route(path);
  if (storage.ok()) return storage->databases.OpenFile(path);
  // Whoever may read one object need not be allowed to list its neighbours.
  Result<std::unique_ptr<FileReader>> object = OpenObject(store_, path);
  if (!object.ok() && storage.status().code() != Status::Code::kNotFound) return storage.status();
  return object;
}

Result<std::unique_ptr<Scratch>> StoreRouter::CreateScratch(Scratch::Options options) {
  return local_.databases.CreateScratch(std::move(options));
}

Result<StoreView*> StoreRouter::ViewOf(const Path& path) {
  if (owned_ && owned_->Holds(path)) return owned_.get();
  const std::vector<std::string> roots = PossibleRoots(path);
  std::unique_lock lock(mutex_);
  for (const std::string& root : roots) {
    if (const auto known = views_.find(root); known != views_.end()) return &known->second;
  }
  lock.unlock();
  const bool url = IsUrl(path.native());
  for (const std::string& root : roots) {
    if (!url && !local_.files.List(Path(root) / kIndexFolder).ok()) continue;
    const auto indices = ListIndices(store_, root);
    if (!indices.ok()) return Status::Failed(indices.status().message());
    if (indices->empty()) continue;
    lock.lock();
    return &views_.try_emplace(root, store_, root, local_, drafts_).first->second;
  }
  if (url) return Status::NotFound(path.string() + " is not in the store of any run");
  return nullptr;
}

Result<Storage> StoreRouter::Route(const Path& path) {
  PAWL_ASSIGN_OR_RETURN(StoreView* const view, ViewOf(path));
  return view == nullptr ? local_ : Storage{*view, *view};
}

StoreRouter& AnyStorage() {
  // Threads may outlive main().
  static auto* const router = new StoreRouter(RealStore(), RealStorage());
  return *router;
}

}  // namespace pawl
