#include "ps/checkpoint/format/resolve.h"

#include <algorithm>
#include <optional>
#include <string>

#include "common/os/url.h"
#include "common/run_folder/run_record.h"
#include "ps/checkpoint/format/names.h"

namespace pawl {
namespace {

constexpr int kReadAttempts = 100;

std::optional<std::string> ManifestBytes(FileSystem& files, const Path& folder) {
  Result<std::string> bytes = files.ReadFile(folder / kManifestName);
  if (!bytes.ok()) return std::nullopt;
  return *std::move(bytes);
}

// A run folder stands for its store, also in RUN_DIR/best and RUN_DIR/checkpoints/step-N.
Path InStore(FileSystem& files, const Path& given) {
  if (IsUrl(given.native())) return given;
  const Path path = given.has_filename() ? given : given.parent_path();
  Path run_dir = path;
  if (ParseStepName(run_dir.filename().string())) run_dir = run_dir.parent_path();
  if (run_dir.filename() == kCheckpointsName || run_dir.filename() == kBestName)
    run_dir = run_dir.parent_path();
  if (const auto store = ReadStoreName(files, path); store.ok()) return *store;
  const Result<std::string> store = ReadStoreName(files, run_dir);
  return store.ok() ? *store / path.lexically_relative(run_dir) : given;
}

}  // namespace

Result<std::vector<Path>> ListCheckpoints(FileSystem& files, const Path& run_dir) {
  Path folder = InStore(files, run_dir);
  Result<std::vector<std::string>> names = files.List(folder);
  if (!names.ok()) return Status::BadInput(names.status().message());
  // Otherwise the run has none yet, or the user named the folder of checkpoints itself.
  if (std::ranges::count(*names, kCheckpointsName) > 0) {
    folder /= kCheckpointsName;
    PAWL_ASSIGN_OR_RETURN(*names, files.List(folder));
  }
  std::vector<Path> checkpoints;
  for (const uint64_t step : StepsAmong(*names)) checkpoints.push_back(folder / StepName(step));
  return checkpoints;
}

Result<Path> ResolveCheckpoint(FileSystem& files, const Path& given) {
  const Path path = InStore(files, given);
  PAWL_ASSIGN_OR_RETURN(const std::vector<Path> checkpoints, ListCheckpoints(files, path));
  if (!checkpoints.empty()) return checkpoints.back();
  PAWL_ASSIGN_OR_RETURN(const std::vector<std::string> names, files.List(path));
  const auto holds = [&](std::string_view name) { return std::ranges::count(names, name) > 0; };
  if (!holds(kCheckpointsName) &&
      (holds(kManifestName) || holds(ShardName(0)) || ParseStepName(path.filename().string()))) {
    return path;
  }
  return Status::BadInput(path.string() + " is not a checkpoint, or a run folder that has one");
}

Status WithCheckpoint(FileSystem& files, const Path& path,
                      const std::function<Status(const Path& folder)>& read) {
  for (int attempt = 0; attempt < kReadAttempts; ++attempt) {
    PAWL_ASSIGN_OR_RETURN(const Path folder, ResolveCheckpoint(files, path));
    const std::optional<std::string> manifest = ManifestBytes(files, folder);
    Status status = read(folder);
    if (status.ok()) return status;
    if (files.List(folder).status().code() == Status::Code::kNotFound) {
      if (folder == path) return Status::NotFound(path.string() + " was removed while being read");
    } else if (ManifestBytes(files, folder) == manifest) {
      return status;
    }
  }
  return Status::Failed(fmt::format(
      "the run in {} removes its checkpoints before they can be read; raise checkpoint.keep",
      path.string()));
}

}  // namespace pawl
