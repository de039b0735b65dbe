#include "ps/checkpoint/format/catalog.h"

#include <algorithm>
#include <utility>

#include "ps/checkpoint/format/manifest.h"
#include "ps/checkpoint/format/names.h"
#include "ps/checkpoint/store/database.h"

namespace pawl {
namespace {

// The folders beside the checkpoints. A folder is renamed durably before its contents are removed,
// so one whose name says that it is whole always is.
constexpr std::string_view kRemovingPrefix = "removing-";
constexpr std::string_view kDamagedPrefix = "damaged-";
// Whole, and making way for a new save of the same step.
constexpr std::string_view kReplacedPrefix = "replaced-";

std::string Prefixed(std::string_view prefix, std::string_view name) {
  return std::string(prefix).append(name);
}

bool HasName(const std::vector<std::string>& sorted_names, const std::string& name) {
  return std::ranges::binary_search(sorted_names, name);
}

uint64_t FileBytes(const proto::Manifest& manifest, bool with_inherited) {
  uint64_t bytes = 0;
  for (int shard = 0; shard < manifest.shards_size(); ++shard) {
    for (const SavedDatabase& database : DatabasesOf(manifest, shard)) {
      if (database.inherited && !with_inherited) continue;
      for (const proto::SavedFile& file : database.saved->files()) bytes += file.bytes();
    }
  }
  return bytes;
}

}  // namespace

Result<proto::Manifest> MakeManifest(const Plan& plan, const TrainState& state,
                                     std::vector<proto::SavedShard> shards) {
  proto::Manifest manifest;
  state.Describe(manifest);
  *manifest.mutable_job() = plan.job;
  *manifest.mutable_model() = plan.model;
  if (plan.async()) *manifest.mutable_position() = state.position;
  if (plan.follows()) manifest.mutable_files()->Add(state.files.begin(), state.files.end());
  const auto describe = [](const TensorRule& rule, proto::SavedTensor& saved) {
    saved.set_optimizer(rule.kind);
    if (rule.frozen) saved.set_frozen(true);
    for (const std::string& slot : rule.slots) saved.add_slots(slot);
  };
  for (const TensorRule& rule : plan.rules) describe(rule, *manifest.add_tensors());
  for (const TensorRule& rule : plan.table_rules) describe(rule, *manifest.add_tables());
  for (proto::SavedShard& shard : shards) *manifest.add_shards() = std::move(shard);
  const Result<ChunkPlaces> places = PlaceChunks(manifest);
  if (!places.ok()) {
    return Status::Failed("the shards did not save the model: " + places.status().message());
  }
  manifest.set_digest(ComputeDigest(manifest, *places));
  return manifest;
}

uint64_t StoredBytes(const proto::Manifest& manifest) { return FileBytes(manifest, true); }

uint64_t WrittenBytes(const proto::Manifest& manifest) { return FileBytes(manifest, false); }

Catalog::Catalog(FileSystem& files, Path run_dir)
    : files_(files), run_dir_(std::move(run_dir)), folder_(run_dir_ / kCheckpointsName) {}

Result<Catalog::Newest> Catalog::FindNewest() {
  PAWL_RETURN_IF_ERROR(SettleReplacements());
  PAWL_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListNames());
  Newest newest;
  newest.any_set_aside = std::ranges::any_of(
      names, [](const std::string& name) { return name.starts_with(kDamagedPrefix); });
  for (std::vector<uint64_t> steps = StepsAmong(names); !steps.empty(); steps.pop_back()) {
    const uint64_t step = steps.back();
    const Path path = folder_ / StepName(step);
    Result<proto::Manifest> manifest = ReadManifest(files_, path);
    if (manifest.ok() && manifest->step() != step) {
      manifest = Status::Damaged(fmt::format("{} holds step {}", path.string(), manifest->step()));
    }
    if (manifest.ok()) {
      // Its publisher may have died between the rename and the sync.
      PAWL_RETURN_IF_ERROR(files_.SyncFolder(folder_));
      newest.checkpoint = {path, *std::move(manifest)};
      break;
    }
    if (manifest.status().code() != Status::Code::kDamaged) return manifest.status();
    PAWL_ASSIGN_OR_RETURN(const Path aside, SetAside(step));
    newest.damaged.push_back(fmt::format("{}; the checkpoint was set aside as {}",
                                         manifest.status().message(), aside.string()));
    newest.any_set_aside = true;
  }
  return newest;
}

Result<std::vector<uint64_t>> Catalog::Steps() {
  PAWL_RETURN_IF_ERROR(SettleReplacements());
  PAWL_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListNames());
  return StepsAmong(names);
}

Result<Path> Catalog::SetAside(uint64_t step) {
  PAWL_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListNames());
  const std::string first_choice = Prefixed(kDamagedPrefix, StepName(step));
  std::string name = first_choice;
  for (uint64_t n = 2; HasName(names, name); ++n) name = fmt::format("{}.{}", first_choice, n);
  PAWL_RETURN_IF_ERROR(files_.Rename(folder_ / StepName(step), folder_ / name));
  PAWL_RETURN_IF_ERROR(files_.SyncFolder(folder_));
  return folder_ / name;
}

Result<Path> Catalog::BeginSave(std::string_view tag) {
  ClearUnfinished();
  Path save_folder = folder_ / Prefixed(kSavingPrefix, tag);
  PAWL_RETURN_IF_ERROR(files_.MakeFolder(save_folder));
  return save_folder;
}

void Catalog::ClearUnfinished() {
  const Result<std::vector<std::string>> names = ListNames();
  if (!names.ok()) return;
  bool synced = false;
  for (const std::string& name : *names) {
    if (!name.starts_with(kSavingPrefix) && !name.starts_with(kRemovingPrefix)) continue;
    // Until the sync, a power cut could give the folder a checkpoint's name back.
    if (!synced && !files_.SyncFolder(folder_).ok()) return;
    synced = true;
    // A shard may still be writing there. The next call tries again.
    static_cast<void>(files_.Remove(folder_ / name));
  }
}

Result<Path> Catalog::Publish(const Path& save_folder, const proto::Manifest& manifest) {
  PAWL_ASSIGN_OR_RETURN(const std::vector<std::string> written, files_.List(save_folder));
  for (int shard = 0; shard < manifest.shards_size(); ++shard) {
    if (!HasName(written, ShardName(shard))) {
      return Status::Failed(fmt::format("{} is missing; every shard must share the run folder",
                                        (save_folder / ShardName(shard)).string()));
    }
  }
  PAWL_RETURN_IF_ERROR(
      files_.WriteFile(save_folder / kManifestName, Seal(kManifestFormat, manifest)));
  PAWL_RETURN_IF_ERROR(files_.SyncFolder(save_folder));
  PAWL_RETURN_IF_ERROR(SyncAncestors());

  PAWL_RETURN_IF_ERROR(SettleReplacements());
  PAWL_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListNames());
  const std::string name = StepName(manifest.step());
  const bool replacing = HasName(names, name);
  if (replacing) {
    PAWL_RETURN_IF_ERROR(files_.Rename(folder_ / name, folder_ / Prefixed(kReplacedPrefix, name)));
  }
  Status published = files_.Rename(save_folder, folder_ / name);
  if (published.ok()) published = files_.SyncFolder(folder_);
  // If this fails, the next FindNewest, Publish or Prune settles it.
  if (replacing) static_cast<void>(SettleReplacements());
  PAWL_RETURN_IF_ERROR(published);
  return folder_ / name;
}

Status Catalog::Prune(uint32_t keep, const std::vector<uint64_t>& needed_steps) {
  PAWL_ASSIGN_OR_RETURN(const std::vector<uint64_t> steps, Steps());
  std::vector<std::string> old;
  for (size_t i = 0; i + std::max(keep, 1U) < steps.size(); ++i) {
    const auto needs_it = [&](uint64_t step) { return steps[i] <= step && step < steps[i + 1]; };
    if (std::ranges::none_of(needed_steps, needs_it)) old.push_back(StepName(steps[i]));
  }
  return Discard(old);
}

Status Catalog::KeepAsBest(uint64_t step) {
  // An earlier call may have died between its renames and the sync.
  PAWL_RETURN_IF_ERROR(files_.SyncFolder(run_dir_));
  const Path best = run_dir_ / kBestName;
  const Path source = folder_ / StepName(step);
  const Result<proto::Manifest> kept = ReadManifest(files_, best);
  const Result<proto::Manifest> manifest = ReadManifest(files_, source);
  // The original may have been pruned since.
  if (kept.ok() && kept->step() == step && (!manifest.ok() || kept->digest() == manifest->digest()))
    return {};
  PAWL_RETURN_IF_ERROR(manifest.status());
  const Result<std::vector<std::string>> present = files_.List(best);
  if (present.ok() && !present->empty() && !HasName(*present, ShardName(0)))
    return Status::Failed(best.string() + " holds something else; move that away");

  const Path draft = run_dir_ / Prefixed(kSavingPrefix, kBestName);
  PAWL_RETURN_IF_ERROR(files_.Remove(draft));
  PAWL_RETURN_IF_ERROR(files_.MakeFolder(draft));
  std::atomic<uint64_t> bytes = 0;
  for (int shard = 0; shard < manifest->shards_size(); ++shard) {
    for (const SavedDatabase& database : DatabasesOf(*manifest, shard)) {
      PAWL_RETURN_IF_ERROR(LinkDatabase(files_, source / database.name, draft / database.name,
                                        *database.saved, bytes));
    }
  }
  PAWL_RETURN_IF_ERROR(files_.Link(source / kManifestName, draft / kManifestName));
  PAWL_RETURN_IF_ERROR(files_.SyncFolder(draft));
  const Path old = run_dir_ / Prefixed(kRemovingPrefix, kBestName);
  PAWL_RETURN_IF_ERROR(files_.Remove(old));
  if (present.ok()) PAWL_RETURN_IF_ERROR(files_.Rename(best, old));
  PAWL_RETURN_IF_ERROR(files_.Rename(draft, best));
  PAWL_RETURN_IF_ERROR(files_.SyncFolder(run_dir_));
  return files_.Remove(old);
}

Status Catalog::DiscardAfter(uint64_t steps) {
  PAWL_ASSIGN_OR_RETURN(const std::vector<uint64_t> saved, Steps());
  std::vector<std::string> later;
  for (const uint64_t step : saved) {
    if (step > std::max(steps, saved.front())) later.push_back(StepName(step));
  }
  // It must not outlast the checkpoint that it is a copy of.
  const Result<proto::Manifest> best = ReadManifest(files_, run_dir_ / kBestName);
  if (best.ok() && !saved.empty() && best->step() > std::max(steps, saved.front()))
    PAWL_RETURN_IF_ERROR(files_.Remove(run_dir_ / kBestName / kManifestName));
  return Discard(later);
}

Result<std::vector<std::string>> Catalog::ListNames() {
  Result<std::vector<std::string>> names = files_.List(folder_);
  if (names.status().code() == Status::Code::kNotFound) return std::vector<std::string>();
  return names;
}

// Makes the path to the checkpoints durable, since any part of it may be new.
Status Catalog::SyncAncestors() {
  if (ancestors_synced_) return {};
  PAWL_RETURN_IF_ERROR(files_.SyncFolder(run_dir_));
  // One that cannot be opened belongs to someone else, and was there before the run.
  for (Path path = run_dir_; path.has_relative_path() && path.has_parent_path();) {
    path = path.parent_path();
    static_cast<void>(files_.SyncFolder(path));
  }
  ancestors_synced_ = true;
  return {};
}

// Discards each checkpoint whose replacement arrived, and puts the others back.
Status Catalog::SettleReplacements() {
  PAWL_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListNames());
  for (const std::string& name : names) {
    if (!name.starts_with(kReplacedPrefix)) continue;
    const std::string original = name.substr(kReplacedPrefix.size());
    if (!ParseStepName(original)) continue;
    PAWL_RETURN_IF_ERROR(HasName(names, original)
                             ? Discard({name})
                             : files_.Rename(folder_ / name, folder_ / original));
  }
  return {};
}

Status Catalog::Discard(const std::vector<std::string>& names) {
  if (names.empty()) return {};
  // What supersedes them must be durable first.
  PAWL_RETURN_IF_ERROR(files_.SyncFolder(folder_));
  for (const std::string& name : names) {
    const Path doomed = folder_ / Prefixed(kRemovingPrefix, name);
    PAWL_RETURN_IF_ERROR(files_.Remove(doomed));
    PAWL_RETURN_IF_ERROR(files_.Rename(folder_ / name, doomed));
  }
  PAWL_RETURN_IF_ERROR(files_.SyncFolder(folder_));
  for (const std::string& name : names) {
    PAWL_RETURN_IF_ERROR(files_.Remove(folder_ / Prefixed(kRemovingPrefix, name)));
  }
  return {};
}

}  // namespace pawl
