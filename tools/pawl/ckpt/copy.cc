#include <map>

#include "common/base/strings.h"
#include "common/job/paths.h"
#include "common/os/url.h"
#include "common/run_folder/event_log.h"
#include "common/run_folder/run_record.h"
#include "common/transport/transport.h"
#include "ps/checkpoint/format/names.h"
#include "ps/checkpoint/format/resolve.h"
#include "ps/checkpoint/remote/owned_store.h"
#include "ps/checkpoint/remote/stored_log.h"
#include "ps/checkpoint/store/stored_file.h"
#include "tools/pawl/ckpt/subcommands.h"

namespace pawl::ckpt {
namespace {

class RunCopier {
 public:
  RunCopier(Storage source, OwnedStore& target) : source_(source), target_(target) {}

  // With no `name`, the copy is called after its step.
  Status CopyCheckpoint(const Path& folder, Path name = {}) {
    PAWL_ASSIGN_OR_RETURN(const proto::Manifest manifest, ReadManifest(source_.files, folder));
    if (name.empty()) name = Path(kCheckpointsName) / StepName(manifest.step());
    for (int shard = 0; shard < manifest.shards_size(); ++shard) {
      for (const SavedDatabase& database : DatabasesOf(manifest, shard)) {
        for (const proto::SavedFile& file : database.saved->files())
          PAWL_RETURN_IF_ERROR(CopyStored(folder / database.name, file, name / database.name));
      }
    }
    return CopySmall(folder / kManifestName, name / kManifestName);
  }

  Status CopySmall(const Path& file, const Path& name) {
    PAWL_ASSIGN_OR_RETURN(const std::string bytes, source_.files.ReadFile(file));
    return target_.WriteFile(target_.root() / name, bytes);
  }

  uint64_t bytes() const { return bytes_; }

 private:
  Status CopyStored(const Path& folder, const proto::SavedFile& saved, const Path& database) {
    const Path path = target_.root() / database / saved.name();
    const auto [first, is_new] = by_hash_.try_emplace(saved.hash(), path);
    if (!is_new) return target_.Link(first->second, path);
    PAWL_ASSIGN_OR_RETURN(const auto file, OpenStoredFile(source_.databases, folder, saved));
    PAWL_RETURN_IF_ERROR(CheckStoredFile(*file, folder, saved, FileCheck::kWhole));
    bytes_ += file->size();
    return target_.CopyFile(path, *file);
  }

  const Storage source_;
  OwnedStore& target_;
  std::map<std::string, Path> by_hash_;
  uint64_t bytes_ = 0;
};

// Before the claim, which would stop a run that lives there.
Status RequireNoRun(Store& store, const Path& root) {
  const auto index = FetchIndex(store, root);
  if (index.status().code() == Status::Code::kNotFound) return {};
  PAWL_RETURN_IF_ERROR(index.status());
  if (StepsAmong(
          (*index)->index.List(std::string(kCheckpointsName)).value_or(std::vector<std::string>()))
          .empty())
    return {};
  return Status::BadInput(root.string() + " already has a run; choose an empty place");
}

}  // namespace

Status Copy(Storage storage, const Path& from, Store& store, const Path& to, std::string& output) {
  Path root = to.has_filename() ? to : to.parent_path();
  if (!IsUrl(to.native())) {
    PAWL_ASSIGN_OR_RETURN(root, AbsolutePath(to));
  }
  PAWL_ASSIGN_OR_RETURN(const Path newest, ResolveCheckpoint(storage.files, from));
  PAWL_ASSIGN_OR_RETURN(const std::vector<Path> checkpoints, ListCheckpoints(storage.files, from));
  PAWL_RETURN_IF_ERROR(RequireNoRun(store, root));
  OwnedStore target(store, root, storage, NewIncarnation());
  RunCopier copier(storage, target);
  if (checkpoints.empty()) PAWL_RETURN_IF_ERROR(copier.CopyCheckpoint(newest));
  for (const Path& folder : checkpoints) PAWL_RETURN_IF_ERROR(copier.CopyCheckpoint(folder));
  if (!checkpoints.empty() && newest.parent_path().filename() == kCheckpointsName) {
    const Path home = newest.parent_path().parent_path();
    PAWL_ASSIGN_OR_RETURN(const auto names, storage.files.List(home.empty() ? "." : home));
    // One that an audit has undone has lost its manifest.
    if (std::ranges::count(names, kBestName) > 0 &&
        storage.files.ReadFile(home / kBestName / kManifestName).status().code() !=
            Status::Code::kNotFound)
      PAWL_RETURN_IF_ERROR(copier.CopyCheckpoint(home / kBestName, kBestName));
    if (std::ranges::count(names, kRecordName) > 0)
      PAWL_RETURN_IF_ERROR(copier.CopySmall(home / kRecordName, kRecordName));
  }
  if (const auto events = OpenDiskFile(EventsFile(from)); events.ok())
    PAWL_RETURN_IF_ERROR(SendEvents(store, root, **events));
  PAWL_RETURN_IF_ERROR(target.SyncFolder(root));
  output += fmt::format("copied {}; to resume there, set checkpoint.store={}\n",
                        FormatBytes(copier.bytes()), root.string());
  return {};
}

}  // namespace pawl::ckpt
