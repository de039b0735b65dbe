#include "worker/data/follow/followed_files.h"

#include <algorithm>
#include <unordered_map>

#include "common/os/url.h"
#include "worker/data/follow/arrival.h"
#include "worker/data/source/folders.h"

namespace pawl {
namespace {

FileStamp StampOf(const proto::DataFile& file) { return {file.bytes(), file.modified()}; }

// As when the job's folder was moved or is reached by another path, or the file was compressed.
Result<bool> IsSameFile(const proto::DataFile& earlier, const proto::DataFile& file) {
  if (earlier.hash() != file.hash()) return false;
  const Path from = earlier.path();
  const Path to = file.path();
  std::error_code ignored;
  if (IsUrl(from.native())) {
    const Status found = FileStamp::Of(from).status();
    if (found.ok()) return false;
    if (found.code() != Status::Code::kNotFound) return found;
  } else if (exists(from, ignored)) {
    return equivalent(from, to, ignored);
  }
  return to.filename().native().starts_with(from.filename().native()) &&
         (earlier.modified() == file.modified() ||
          from.parent_path().filename() == to.parent_path().filename());
}

// Whether the pattern exists up to its first wildcard.
bool RootExists(const Path& pattern) {
  if (IsUrl(pattern.native())) return true;  // A bucket has no empty folders.
  Path root;
  for (const Path& part : pattern) {
    if (part.native().find_first_of("*?[") != std::string::npos) break;
    root /= part;
  }
  std::error_code ignored;
  return exists(root, ignored);
}

bool HasSameSamples(const proto::DataFile& earlier, const proto::DataFile& file) {
  // The run that this one continues may have read other columns, and so had another hash.
  return earlier.hash() == file.hash() ||
         (!earlier.has_steps() && earlier.bytes() == file.bytes() &&
          earlier.samples() == file.samples());
}

}  // namespace

FollowedFiles::FollowedFiles(const proto::Job& job, const Dataset& dataset, LoadOptions options)
    : patterns_(job.data().train().begin(), job.data().train().end()),
      waits_(job.data().wait_for_files() > 0),
      classes_(dataset.classes),
      options_(std::move(options)),
      loader_(job, dataset.columns, options_) {}

Result<FollowedFiles::Survey> FollowedFiles::FindNext(std::span<const proto::DataFile> trained) {
  // The last one stays, for a rollback and for a worker that is behind.
  if (trained.size() > 1) loader_.RemoveCached(trained[trained.size() - 2].path());
  std::unordered_map<std::string_view, const proto::DataFile*> by_path;
  for (const proto::DataFile& file : trained) by_path[file.path()] = &file;

  Survey survey;
  const auto look = [&]() -> Status {
    std::vector<std::string> notes;
    std::map<Path, FileStamp> stamps;
    PAWL_ASSIGN_OR_RETURN(const std::vector<Path> paths, ListFollowed(patterns_, notes, &stamps));
    survey.mutable_notes()->Add(notes.begin(), notes.end());
    // An empty folder is a quiet day. One that is gone is a missing mount, unless it is awaited.
    if (paths.empty() && std::ranges::none_of(patterns_, [&](const std::string& pattern) {
          return by_path.contains(pattern) || RootExists(pattern);
        })) {
      const std::string complaint =
          fmt::format("the folder of {} does not exist", patterns_.front());
      if (!waits_) return Status::BadInput(complaint);
      survey.add_notes("warning: data.train: " + complaint);
    }
    for (const Path& path : paths) {
      const auto earlier = by_path.find(path.native());
      // It spares a request to the store for each old file.
      if (earlier != by_path.end() && stamps.contains(path) &&
          stamps[path] == StampOf(*earlier->second))
        continue;
      const Result<bool> found =
          Examine(path, earlier == by_path.end() ? nullptr : earlier->second, trained, survey);
      // Old files may be deleted at any time.
      if (!found.ok() && IsGone(path)) continue;
      if (!found.ok() || *found) return found.status();
    }
    return {};
  };
  const Status looked = look();
  if (looked.code() != Status::Code::kBadInput)
    return looked.ok() ? Result<Survey>(survey) : looked;
  survey.set_refusal("data.train: " + looked.message());
  return survey;
}

Result<bool> FollowedFiles::Examine(const Path& path, const proto::DataFile* earlier,
                                    std::span<const proto::DataFile> trained, Survey& survey) {
  PAWL_ASSIGN_OR_RETURN(const FileStamp stamp, FileStamp::Of(path));
  if (earlier != nullptr && StampOf(*earlier) == stamp) return false;
  if (const auto known = recognized_.find(path);
      known != recognized_.end() && known->second.first == stamp &&
      std::ranges::count(trained, known->second.second, &proto::DataFile::hash) > 0) {
    return false;
  }

  PAWL_ASSIGN_OR_RETURN(const bool finished, AwaitFinished(path, options_));
  Result<LoadedFile> loaded = finished ? loader_.Load(path) : Status::Failed("it is unfinished");
  PAWL_ASSIGN_OR_RETURN(const FileStamp after, FileStamp::Of(path));
  if (!finished || after != stamp) {
    survey.set_unfinished(path.string());
    return true;
  }
  PAWL_RETURN_IF_ERROR(loaded.status());
  const proto::DataFile& file = loaded->file;

  if (earlier != nullptr && earlier->samples() == 0 && file.samples() > 0) earlier = nullptr;
  if (earlier != nullptr && !HasSameSamples(*earlier, file)) {
    return Status::BadInput(fmt::format(
        "{} has other samples than when it was trained on, and each file is trained on once; give "
        "new samples a new name, or remove the file",
        path.string()));
  }
  auto moved = trained.begin();
  for (; moved != trained.end(); ++moved) {
    PAWL_ASSIGN_OR_RETURN(const bool same, IsSameFile(*moved, file));
    if (same) break;
  }
  if (earlier != nullptr || moved != trained.end()) {
    if (earlier == nullptr) {
      survey.add_notes(fmt::format("warning: {} is skipped, since it was trained on as {}",
                                   path.string(), moved->path()));
    }
    recognized_[path] = {stamp, earlier != nullptr ? earlier->hash() : file.hash()};
    loader_.RemoveCached(path);
    return false;
  }
  if (loaded->largest_label >= classes_) {
    return Status::BadInput(fmt::format("{} has a label {}, and the run's first file had 0 to {}",
                                        path.string(), loaded->largest_label, classes_ - 1));
  }

  if (const auto twin = std::ranges::find(trained, file.hash(), &proto::DataFile::hash);
      twin != trained.end() && file.samples() > 0) {
    survey.add_notes(fmt::format("warning: {} has the same samples as {}, and is trained on too",
                                 path.string(), twin->path()));
  }
  if (!trained.empty() && file.path() < trained.back().path()) {
    survey.add_notes(
        fmt::format("warning: {} sorts before {} and came later, so the result is not that of a "
                    "run that had both",
                    path.string(), trained.back().path()));
  }
  *survey.mutable_next() = file;
  held_ = *std::move(loaded);
  return true;
}

Status FollowedFiles::Hold(const proto::DataFile& file) {
  held_.reset();
  Result<LoadedFile> loaded = loader_.OpenCached(file.path(), file.hash());
  if (!loaded.ok()) loaded = loader_.Load(file.path());
  if (loaded.status().code() == Status::Code::kCancelled) return loaded.status();
  // Not kBadInput: the task may be one that the run has left behind.
  if (!loaded.ok() || loaded->file.hash() != file.hash()) {
    return Status::Failed(fmt::format(
        "the run is part of the way through a file that it cannot read as it was ({}); restore "
        "it, or start a new run with model.continue_from",
        loaded.ok() ? file.path() + " has other samples" : loaded.status().message()));
  }
  held_ = *std::move(loaded);
  return {};
}

}  // namespace pawl
