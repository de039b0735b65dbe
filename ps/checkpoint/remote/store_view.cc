#include "ps/checkpoint/remote/store_view.h"

#include <algorithm>

#include "common/os/thread_team.h"
#include "common/store/stores.h"
#include "ps/checkpoint/format/names.h"

namespace pawl {
namespace {

// Each has several parts on their way.
constexpr size_t kUploadsAtOnce = 3;

// An object can go from under its reader, where a file on a disk would stay.
class PrunableFile final : public FileReader {
 public:
  PrunableFile(Path path, std::unique_ptr<FileReader> object)
      : path_(std::move(path)), object_(std::move(object)) {}

  uint64_t size() const override { return object_->size(); }
  Status Read(uint64_t offset, std::span<char> bytes) override {
    Status read = object_->Read(offset, bytes);
    if (read.code() == Status::Code::kBadInput) return Status::Failed(read.message());
    if (read.code() != Status::Code::kNotFound) return read;
    return Status::Failed(
        path_.string() +
        " was removed while being read; if its run is live, raise checkpoint.keep");
  }

 private:
  const Path path_;
  const std::unique_ptr<FileReader> object_;
};

}  // namespace

class StoreView::Upload final : public DatabaseWriter {
 public:
  Upload(StoreView& view, Path folder, Path draft, std::unique_ptr<DatabaseWriter> writer)
      : view_(view),
        folder_(std::move(folder)),
        draft_(std::move(draft)),
        writer_(std::move(writer)) {}
  ~Upload() override {
    writer_.reset();
    std::ignore = view_.local_.files.Remove(draft_);
  }

  Status Add(std::string_view key, std::span<const float> values) override {
    return writer_->Add(key, values);
  }

  Result<std::vector<proto::SavedFile>> Finish(TransferProgress& progress) override {
    PAWL_ASSIGN_OR_RETURN(std::vector<proto::SavedFile> files, writer_->Finish(progress));
    std::vector<Status> outcomes(files.size());
    ThreadTeam(std::min(kUploadsAtOnce, view_.store_.threads()))
        .ForEach(files.size(), [&](size_t i) { outcomes[i] = Send(files[i].name(), progress); });
    for (const Status& outcome : outcomes) PAWL_RETURN_IF_ERROR(AsFailure(outcome));
    return files;
  }

 private:
  Status Send(const std::string& name, TransferProgress& progress) {
    PAWL_ASSIGN_OR_RETURN(const UploadName object, view_.NameInSave(folder_ / name));
    PAWL_ASSIGN_OR_RETURN(const auto file, view_.local_.databases.OpenFile(draft_ / name));
    WatchedFile watched(*file, progress);
    return view_.store_.Put(view_.PathOf(object.ToString()), watched);
  }

  StoreView& view_;
  const Path folder_;
  const Path draft_;
  std::unique_ptr<DatabaseWriter> writer_;
};

StoreView::StoreView(Store& store, Path root, Storage local, Path drafts)
    : store_(store), root_(std::move(root)), local_(local), drafts_(std::move(drafts)) {}

bool StoreView::Holds(const Path& path) const {
  return path.native() == root_.native() || path.native().starts_with(root_.native() + '/');
}

Result<std::string> StoreView::ReadFile(const Path& path) {
  PAWL_ASSIGN_OR_RETURN(const StoreIndex::Entry entry, FindFile(path));
  Result<std::string> bytes = GetBytes(store_, PathOf(entry.object), entry.bytes);
  if (!bytes.ok()) return AsFailure(bytes.status());
  return bytes;
}

Result<std::vector<std::string>> StoreView::List(const Path& folder) {
  PAWL_ASSIGN_OR_RETURN(const auto index, Index());
  if (auto names = index->List(Within(folder))) return *std::move(names);
  return Missing("list", folder);
}

Status StoreView::Link(const Path& from, const Path& to) {
  PAWL_ASSIGN_OR_RETURN(UploadName name, NameInSave(to));
  name.source = from.parent_path().parent_path().filename();
  if (from != root_ / kCheckpointsName / name.source / name.database / name.file) return Refuse(to);
  return AsFailure(PutBytes(store_, PathOf(name.ToString()), ""));
}

// What is in `drafts_` is a killed shard's. One that is only dismissed may still write there, so
// each draft has a name of its own.
Result<std::unique_ptr<DatabaseWriter>> StoreView::Create(const Path& folder) {
  if (drafts_.empty()) return Refuse(folder);
  std::ignore = local_.files.Remove(drafts_);
  PAWL_RETURN_IF_ERROR(local_.files.MakeFolder(drafts_));
  Path draft = drafts_ / fmt::format("{}.{}", folder.parent_path().filename().string(),
                                     folder.filename().string());
  PAWL_ASSIGN_OR_RETURN(auto writer, local_.databases.CreateDraft(draft));
  return {std::make_unique<Upload>(*this, folder, std::move(draft), std::move(writer))};
}

Result<std::unique_ptr<DatabaseReader>> StoreView::Open(const Path& folder,
                                                        const proto::SavedShard& saved) {
  return OpenThrough(*this, folder, saved);
}

Result<std::unique_ptr<DatabaseReader>> StoreView::OpenThrough(Databases& source,
                                                               const Path& folder,
                                                               const proto::SavedShard& saved) {
  return local_.databases.OpenThrough(source, folder, saved);
}

Result<std::unique_ptr<FileReader>> StoreView::OpenFile(const Path& path) {
  PAWL_ASSIGN_OR_RETURN(const StoreIndex::Entry entry, FindFile(path));
  Result<std::unique_ptr<FileReader>> object =
      OpenObject(store_, PathOf(entry.object), /*may_change=*/false);
  if (!object.ok()) return AsFailure(object.status());
  return {std::make_unique<PrunableFile>(path, *std::move(object))};
}

Result<std::unique_ptr<Scratch>> StoreView::CreateScratch(Scratch::Options options) {
  return local_.databases.CreateScratch(std::move(options));
}

Result<std::shared_ptr<const StoreIndex>> StoreView::Index() {
  std::unique_lock lock(mutex_);
  std::shared_ptr<const NamedIndex> known = latest_;
  lock.unlock();
  const auto fetched = FetchIndex(store_, root_, std::move(known));
  if (!fetched.ok()) return AsFailure(fetched.status());
  lock.lock();
  latest_ = *fetched;
  return std::shared_ptr<const StoreIndex>(latest_, &latest_->index);
}

std::string StoreView::Within(const Path& path) const {
  const std::string rest = Path(path.native().substr(root_.native().size())).relative_path();
  return rest.substr(0, rest.find_last_not_of('/') + 1);
}

Status StoreView::Missing(std::string_view verb, const Path& path) {
  return SystemError(fmt::format("cannot {} {}", verb, path.string()), ENOENT);
}

Status StoreView::AsFailure(const Status& status) {
  return status.code() == Status::Code::kBadInput ? Status::Failed(status.message()) : status;
}

Status StoreView::Refuse(const Path& path) {
  return Status::Failed(fmt::format(
      "cannot change {}: it is in a store, which is its run's to change", path.string()));
}

Result<StoreIndex::Entry> StoreView::FindFile(const Path& path) {
  PAWL_ASSIGN_OR_RETURN(const auto index, Index());
  const StoreIndex::Entry* entry = index->Find(Within(path));
  if (entry == nullptr || entry->folder()) return Missing("read", path);
  return *entry;
}

Result<UploadName> StoreView::NameInSave(const Path& file) const {
  const Path save = file.parent_path().parent_path();
  if (Within(save.parent_path()) != kCheckpointsName ||
      !save.filename().native().starts_with(kSavingPrefix)) {
    return Refuse(file);
  }
  return UploadName{save.filename(), file.parent_path().filename(), file.filename()};
}

}  // namespace pawl
