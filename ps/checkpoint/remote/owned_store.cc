#include "ps/checkpoint/remote/owned_store.h"

#include <algorithm>

#include "common/os/thread_team.h"
#include "common/store/stores.h"
#include "ps/checkpoint/format/names.h"

namespace pawl {
namespace {

std::string InCheckpoints(std::string_view name) {
  return fmt::format("{}/{}", kCheckpointsName, name);
}

bool IsSave(const std::string& path) {
  return path.starts_with(InCheckpoints(kSavingPrefix)) && std::ranges::count(path, '/') == 1;
}

}  // namespace

Result<std::vector<std::string>> OwnedStore::List(const Path& folder) {
  PAWL_RETURN_IF_ERROR(Claim());
  if (IsSave(Within(folder)) && IsOpenSave(folder.filename()))
    PAWL_RETURN_IF_ERROR(TakeUploads(folder.filename()));
  return StoreView::List(folder);
}

Status OwnedStore::WriteFile(const Path& path, std::string_view contents) {
  return AddFile(path, contents.size(),
                 [&](const Path& object) { return PutBytes(store_, object, contents); });
}

Status OwnedStore::CopyFile(const Path& path, FileReader& contents) {
  return AddFile(path, contents.size(),
                 [&](const Path& object) { return store_.Put(object, contents); });
}

// The shards must see the folder of a save. This also finds a store that is down before they start.
Status OwnedStore::MakeFolder(const Path& path) {
  PAWL_RETURN_IF_ERROR(Claim());
  if (index_->Find(Within(path)) != nullptr) return {};
  index_->Add(Within(path), {});
  changed_ = true;
  return IsSave(Within(path)) ? Commit() : Status();
}

Status OwnedStore::SyncFolder(const Path& /*path*/) {
  PAWL_RETURN_IF_ERROR(Claim());
  return changed_ ? Commit() : Status();
}

Status OwnedStore::Rename(const Path& from, const Path& to) {
  PAWL_RETURN_IF_ERROR(Claim());
  if (index_->Find(Within(from)) == nullptr) return Missing("rename", from);
  if (const auto names = index_->List(Within(to)); names && !names->empty())
    return SystemError(fmt::format("cannot rename {} to {}", from.string(), to.string()),
                       ENOTEMPTY);
  for (auto& [rest, entry] : index_->Take(Within(from))) index_->Add(Within(to) + rest, entry);
  changed_ = has_unused_ = true;
  return {};
}

Status OwnedStore::Link(const Path& from, const Path& to) {
  PAWL_RETURN_IF_ERROR(Claim());
  const StoreIndex::Entry* entry = index_->Find(Within(from));
  if (entry == nullptr) return Missing("link", from);
  index_->Add(Within(to), *entry);
  changed_ = true;
  return {};
}

// At once, since the catalog syncs no removal, and the objects cost money until then.
Status OwnedStore::Remove(const Path& path) {
  PAWL_RETURN_IF_ERROR(Claim());
  if (index_->Take(Within(path)).empty()) return {};
  changed_ = has_unused_ = true;
  return Commit();
}

Status OwnedStore::CheckClaim() {
  if (epoch_ == 0) return Status::Failed(root().string() + " has not been claimed");
  return ListUnlessLost().status();
}

Status OwnedStore::Loss() const {
  return Status::Failed(fmt::format(
      "another coordinator has taken over the store {}, so this one stops and leaves it alone; two "
      "runs each need a checkpoint.store of their own",
      root().string()));
}

Result<std::shared_ptr<const StoreIndex>> OwnedStore::Index() {
  PAWL_RETURN_IF_ERROR(Claim());
  return std::shared_ptr<const StoreIndex>(index_);
}

Status OwnedStore::Claim() {
  if (lost_) return Loss();
  if (index_) return {};
  if (epoch_ == 0) {
    const auto earlier = ListIndices(store_, root());
    PAWL_RETURN_IF_ERROR(earlier.status());
    if (earlier->empty()) PAWL_RETURN_IF_ERROR(RefuseOtherContents());
    const IndexName claim = {earlier->empty() ? 1 : earlier->rbegin()->first.epoch + 1,
                             incarnation_};
    PAWL_RETURN_IF_ERROR(PutBytes(store_, root() / kIndexFolder / claim.ToString(), ""));
    epoch_ = claim.epoch;
  }
  auto newest = FetchIndex(store_, root());
  if (newest.status().code() == Status::Code::kNotFound) {
    PAWL_RETURN_IF_ERROR(RefuseOtherContents());
    newest = FetchIndex(store_, root());
  }
  if (newest.status().code() != Status::Code::kNotFound) PAWL_RETURN_IF_ERROR(newest.status());
  // From here on, readers pass over whatever an earlier owner may yet write.
  index_ = std::make_shared<StoreIndex>(newest.ok() ? (*newest)->index : StoreIndex());
  Status committed = Commit();
  if (!committed.ok()) index_.reset();
  return committed;
}

// A run would start afresh beside a copied run folder, and would remove what others have in files/.
Status OwnedStore::RefuseOtherContents() {
  PAWL_ASSIGN_OR_RETURN(const std::vector<Store::Object> objects, store_.List(root()));
  for (const Store::Object& object : objects) {
    if (object.name != kCheckpointsName && object.name != kFilesFolder) continue;
    // Some servers keep a folder when its objects are removed.
    PAWL_ASSIGN_OR_RETURN(const auto within, store_.List(root() / object.name));
    if (object.folder && within.empty()) continue;
    // The winner of a race for an empty store may have written there since.
    PAWL_ASSIGN_OR_RETURN(const auto indices, ListIndices(store_, root()));
    if (std::ranges::any_of(indices, [](const auto& index) { return index.first.number > 0; }))
      return {};
    if (!indices.empty()) {
      return Status::BadInput(fmt::format(
          "{} has the files of a run, but no index in {}; restore that, or choose an empty place",
          root().string(), kIndexFolder));
    }
    return Status::BadInput(fmt::format(
        "{} has '{}', and is not the store of a run; choose an empty place. To bring a run folder "
        "there, use `pawl ckpt copy RUN_DIR STORE`",
        root().string(), object.name));
  }
  return {};
}

Result<std::map<IndexName, uint64_t>> OwnedStore::ListUnlessLost() {
  PAWL_ASSIGN_OR_RETURN(auto indices, ListIndices(store_, root()));
  const IndexName own = {epoch_, incarnation_, UINT64_MAX};
  if (!indices.empty() && indices.rbegin()->first > own) lost_ = true;
  if (lost_) return Loss();
  if (indices.contains({own.epoch, own.owner})) return indices;
  return Status::Failed(
      fmt::format("the store {} was emptied or moved while this run was alive", root().string()));
}

Status OwnedStore::AddFile(const Path& path, uint64_t bytes,
                           const std::function<Status(const Path&)>& put) {
  PAWL_RETURN_IF_ERROR(Claim());
  const std::string object = fmt::format(
      "{}_{}", IndexName{epoch_, incarnation_, ++numbers_}.ToString(), path.filename().string());
  has_unused_ = true;
  PAWL_RETURN_IF_ERROR(AsFailure(put(PathOf(object))));
  index_->Add(Within(path), {object, bytes});
  changed_ = true;
  return {};
}

Status OwnedStore::TakeUploads(const std::string& save) {
  const auto objects = store_.List(root() / kFilesFolder);
  PAWL_RETURN_IF_ERROR(AsFailure(objects.status()));
  for (const Store::Object& object : *objects) {
    const std::optional<UploadName> name = UploadName::Parse(object.name);
    if (!name || name->save != save) continue;
    const auto in = [&](const std::string& folder) {
      return InCheckpoints(fmt::format("{}/{}/{}", folder, name->database, name->file));
    };
    const StoreIndex::Entry uploaded = {object.name, object.bytes};
    const StoreIndex::Entry* entry =
        name->source.empty() ? &uploaded : index_->Find(in(name->source));
    if (entry == nullptr ||
        !std::ranges::binary_search(*objects, entry->object, {}, &Store::Object::name)) {
      return Status::Failed(fmt::format("{} is missing", (root() / in(name->source)).string()));
    }
    index_->Add(in(save), *entry);
    changed_ = true;
  }
  return {};
}

Status OwnedStore::Commit() {
  changed_ = true;
  const Result<std::vector<Path>> listed = has_unused_ ? ListUnused() : std::vector<Path>();
  PAWL_RETURN_IF_ERROR(AsFailure(listed.status()));
  const IndexName name = {epoch_, incarnation_, ++numbers_};
  PAWL_RETURN_IF_ERROR(
      AsFailure(PutBytes(store_, root() / kIndexFolder / name.ToString(), index_->Serialize())));
  const auto indices = ListUnlessLost();
  PAWL_RETURN_IF_ERROR(AsFailure(indices.status()));
  changed_ = false;

  std::vector<Path> unused = *listed;
  for (const auto& [other, size] : *indices) {
    if (other < name && other != IndexName{name.epoch, name.owner})
      unused.push_back(root() / kIndexFolder / other.ToString());
  }
  std::atomic<bool> failed = false;
  ThreadTeam(store_.threads()).ForEach(unused.size(), [&](size_t i) {
    if (!failed && !store_.Remove(unused[i]).ok()) failed = true;
  });
  has_unused_ = failed;
  return {};
}

Result<std::vector<Path>> OwnedStore::ListUnused() {
  PAWL_ASSIGN_OR_RETURN(const auto objects, store_.List(root() / kFilesFolder));
  std::set<std::string_view> used;
  bool saving = false;
  for (const auto& [path, entry] : index_->entries()) {
    used.insert(entry.object);
    saving = saving || IsSave(path);
  }
  std::vector<Path> unused;
  for (const Store::Object& object : objects) {
    // An object on its way may not have its name yet.
    const std::optional<UploadName> upload = UploadName::Parse(object.name);
    const bool awaited = upload ? IsOpenSave(upload->save) : saving && object.name.starts_with('.');
    if (!object.folder && !used.contains(object.name) && !awaited)
      unused.push_back(PathOf(object.name));
  }
  return unused;
}

bool OwnedStore::IsOpenSave(const std::string& name) const {
  return index_->Find(InCheckpoints(name)) != nullptr;
}

}  // namespace pawl
