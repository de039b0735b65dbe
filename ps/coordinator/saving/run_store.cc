#include "ps/coordinator/saving/run_store.h"

#include "common/base/checked_state.h"
#include "common/job/changes.h"
#include "common/run_folder/run_record.h"
#include "ps/checkpoint/format/manifest.h"
#include "ps/checkpoint/format/names.h"
#include "ps/checkpoint/format/resolve.h"
#include "ps/checkpoint/format/row_layers.h"
#include "ps/checkpoint/format/verify.h"

namespace pawl {

namespace {

std::vector<std::string> CaveatsOfContinuing(const proto::Manifest& source, const proto::Job& job) {
  std::vector<std::string> caveats;
  const int done = static_cast<int>(FilesTrainedOn(source).size());
  if (job.data().follow() && done < source.files_size()) {
    caveats.push_back(
        fmt::format("that run was part of the way through {}, which counts as new here",
                    source.files().rbegin()->path()));
  } else if (job.data().follow() && done == 0) {
    caveats.emplace_back(
        "that checkpoint lists no file that it trained on to the end, so all count as new here");
  }
  if (source.model().replicated()) {
    caveats.emplace_back(
        "the workers take all of that run's state, with its learning rates and with its schedulers "
        "where they ended; for the script's own, use model.init_from");
  }
  for (const JobDifference& difference : DifferencesOf(source.job(), job)) {
    if (!IsOneOf(difference.key, "data.label", "data.positive", "data.weight")) continue;
    caveats.push_back(fmt::format("{} was {} in that run and is {} here", difference.key,
                                  difference.first, difference.second));
  }
  return caveats;
}

}  // namespace

RunStore::RunStore(Storage storage, const Path& run_dir, proto::Job job)
    : files_(storage.files),
      databases_(storage.databases),
      run_dir_(run_dir),
      job_(std::move(job)),
      home_(job_.checkpoint().has_store() ? HomeOf(job_) : run_dir),
      catalog_(files_, home_) {}

RunStore::Start RunStore::FindStart(std::optional<uint64_t> damaged,
                                    std::optional<uint64_t> trusted_steps, uint64_t rollbacks) {
  Start start;
  const uint64_t outages = files_.outages();
  if (trusted_steps) start.status = DiscardUntrusted(*trusted_steps, start);
  // It takes a best that it cannot read for none.
  if (start.status.ok()) start.status = CheckNoOutageSince(outages);
  if (start.status.ok()) start.status = Find(damaged, rollbacks, start);
  start.outage = files_.outages() != outages && (!start.status.ok() || start.false_alarm);
  return start;
}

// The oldest whole checkpoint stays, trusted or not. The run warns of the unaudited work in it.
Status RunStore::DiscardUntrusted(uint64_t trusted_steps, Start& start) {
  const uint64_t outages = files_.outages();
  PAWL_ASSIGN_OR_RETURN(const std::vector<uint64_t> steps, catalog_.Steps());
  if (steps.size() > 1 && steps.back() > trusted_steps) {
    for (const uint64_t step : steps) {
      const Status verified = Verify(step);
      if (verified.code() != Status::Code::kDamaged) {
        trusted_steps = std::max(trusted_steps, step);
        break;
      }
      start.notes.push_back("warning: " + verified.message());
    }
  }
  PAWL_RETURN_IF_ERROR(CheckNoOutageSince(outages));
  return catalog_.DiscardAfter(trusted_steps);
}

Path RunStore::FolderOf(uint64_t step) const { return home_ / kCheckpointsName / StepName(step); }

Status RunStore::Verify(uint64_t step) {
  return VerifyCheckpoint({files_, databases_}, FolderOf(step), &reads_).status();
}

Status RunStore::Find(std::optional<uint64_t> damaged, uint64_t rollbacks, Start& start) {
  Result<proto::RunRecord> record = ReadRunRecord(files_, home_);
  if (record.status().code() == Status::Code::kDamaged) {
    // The checkpoints say all that matters, unless there are none.
    start.notes.push_back("warning: " + record.status().message());
    had_checkpoint_ = true;
    record = proto::RunRecord();
  }
  PAWL_RETURN_IF_ERROR(record.status());
  if (unstored_) {
    *record->mutable_begun_files() = record_.begun_files();
    record->set_files_before(record_.files_before());
  }
  record_ = *std::move(record);
  if (rollbacks > record_.rollbacks()) {
    record_.set_rollbacks(rollbacks);
    unstored_ = !Store(record_).ok();
  }
  start.record = record_;

  if (damaged) {
    had_checkpoint_ = true;
    PAWL_RETURN_IF_ERROR(SetAsideIfDamaged(*damaged, start));
  }
  PAWL_ASSIGN_OR_RETURN(Catalog::Newest newest, catalog_.FindNewest());
  for (const std::string& line : newest.damaged) start.notes.push_back("warning: " + line);
  PAWL_RETURN_IF_ERROR(BindFolderToHome(newest.checkpoint));
  had_checkpoint_ = had_checkpoint_ || record_.had_checkpoint() || newest.any_set_aside ||
                    newest.checkpoint.has_value();
  if (newest.checkpoint) {
    start.manifest = std::move(newest.checkpoint->manifest);
    start.manifest->clear_shards();
  } else if (had_checkpoint_) {
    return Status::Failed(fmt::format(
        "every checkpoint of the run in {} is damaged or missing; restore one, or to start "
        "afresh set another {}",
        home_.string(), home_ == run_dir_ ? "run.dir" : "run.dir and checkpoint.store"));
  } else if (job_.model().has_continue_from()) {
    const Status found = FindContinued(start);
    if (!found.ok()) return Status::BadInput("model.continue_from: " + found.message());
  } else if (job_.model().has_init_from()) {
    WarnOfInitFrom(start);
  }
  return {};
}

Status RunStore::BindFolderToHome(const std::optional<Checkpoint>& newest) {
  PAWL_ASSIGN_OR_RETURN(const bool bound, IsBoundToStore(files_, run_dir_, job_));
  if (home_ == run_dir_) return {};
  if (bound) {
    const Result<proto::RunRecord> local = ReadRunRecord(files_, run_dir_);
    had_checkpoint_ = had_checkpoint_ || (local.ok() && local->had_checkpoint());
    return {};
  }
  const auto names = files_.List(run_dir_ / kCheckpointsName);
  const auto steps = StepsAmong(names.ok() ? *names : std::vector<std::string>());
  if (!steps.empty() && (!newest || steps.back() > newest->manifest.step()))
    return NotCopiedYet(job_);
  return BindToStore(files_, run_dir_, job_);
}

Status RunStore::FindContinued(Start& start) {
  return WithCheckpoint(files_, job_.model().continue_from(), [&](const Path& folder) -> Status {
    PAWL_ASSIGN_OR_RETURN(const proto::Manifest manifest, ReadManifest(files_, folder));
    start.continued = folder;
    start.continued_files = FilesTrainedOn(manifest);
    start.notes.push_back(fmt::format("continuing from {}", folder.string()));
    for (const std::string& caveat : CaveatsOfContinuing(manifest, job_))
      start.notes.push_back("warning: " + caveat);
    return {};
  });
}

// The shards say what is wrong with a source that cannot be read.
void RunStore::WarnOfInitFrom(Start& start) {
  const Result<Path> folder = ResolveCheckpoint(files_, job_.model().init_from());
  const Result<proto::Manifest> manifest =
      folder.ok() ? ReadManifest(files_, *folder) : folder.status();
  if (!manifest.ok() || manifest->tables().empty()) return;
  start.notes.emplace_back(
      "warning: model.init_from takes the weights alone; to keep the optimizer's state and the "
      "tables' counts and ages as well, use model.continue_from");
}

// One shard's word is not enough: its mount, its cache or its memory may be what is wrong.
Status RunStore::SetAsideIfDamaged(uint64_t step, Start& start) {
  const Status listed = files_.List(FolderOf(step)).status();
  if (listed.code() == Status::Code::kNotFound) return {};
  const Status verified = listed.ok() ? Verify(step) : listed;
  if (verified.code() != Status::Code::kDamaged) {
    start.false_alarm = true;
    if (!verified.ok()) {
      start.notes.push_back(fmt::format(
          "warning: shard 0 could not check the checkpoint at step {}, so it stays, and the shard "
          "that finds it damaged is dismissed: {}",
          step, verified.message()));
    }
    return {};
  }
  PAWL_ASSIGN_OR_RETURN(const Path aside, catalog_.SetAside(step));
  start.notes.push_back("the damaged checkpoint was set aside as " + aside.string());
  return {};
}

void RunStore::NoteRunning(uint32_t recent_losses) {
  proto::RunRecord record = record_;
  record.clear_finished();
  record.set_had_checkpoint(had_checkpoint_);
  record.set_recent_losses(recent_losses);
  if (record_.has_finished() || record_.had_checkpoint() != had_checkpoint_ ||
      record_.recent_losses() != recent_losses) {
    std::ignore = Store(record);
  }
}

void RunStore::NoteFiles(const std::vector<proto::DataFile>& latest, uint64_t before) {
  // A replay is behind what is noted.
  if (before + latest.size() <= record_.files_before() + record_.begun_files_size()) return;
  record_.mutable_begun_files()->Assign(latest.begin(), latest.end());
  record_.set_files_before(before);
  unstored_ = !Store(record_).ok();
}

Status RunStore::NoteEnded(std::optional<proto::RunRecord::Finished> finished) {
  catalog_.ClearUnfinished();
  proto::RunRecord record = record_;
  record.set_had_checkpoint(had_checkpoint_);
  record.clear_recent_losses();
  if (finished) *record.mutable_finished() = *std::move(finished);
  return Store(record);
}

Result<Saved> RunStore::Publish(const Path& folder, const Plan& plan, const TrainState& state,
                                std::vector<proto::SavedShard> shards) {
  PAWL_ASSIGN_OR_RETURN(const proto::Manifest manifest,
                        MakeManifest(plan, state, std::move(shards)));
  PAWL_RETURN_IF_ERROR(catalog_.Publish(folder, manifest).status());
  had_checkpoint_ = true;
  return Saved{state, manifest.digest(), WrittenBytes(manifest), TableSizesOf(manifest)};
}

Status RunStore::Tidy(const proto::CheckpointSettings& settings, const TrainState& newest) {
  if (unstored_) unstored_ = !Store(record_).ok();
  const uint64_t outages = files_.outages();
  std::vector<uint64_t> needed;
  needed.reserve(newest.unaudited.size() + 1);
  for (const auto& [worker, entry] : newest.unaudited) needed.push_back(entry.step());
  Status kept;
  if (settings.keep_best() && newest.steering.has_best_step()) {
    const uint64_t best = newest.steering.best_step();
    kept = catalog_.KeepAsBest(best);
    if (kept.ok()) kept = CheckNoOutageSince(outages);
    kept = kept.Within(fmt::format("could not keep step {} as the best", best));
    if (!kept.ok()) needed.push_back(best);
    // An evaluation may change the replicas' state, and the save that followed it may have failed.
    if (const Result<proto::Manifest> copy = ReadManifest(files_, home_ / kBestName);
        kept.ok() && copy.ok() && copy->model().replicated() && !copy->evaluated()) {
      kept = Status::Failed(fmt::format(
          "step {} is kept as the best with the workers' state from before its evaluation, since "
          "the save after that failed",
          best));
    }
  }
  // A best that is missing matters more than a checkpoint too many.
  const Status pruned = catalog_.Prune(settings.keep(), needed);
  return kept.ok() ? pruned : kept;
}

Status RunStore::CheckNoOutageSince(uint64_t outages) const {
  if (files_.outages() == outages) return {};
  return Status::Failed(home_.string() + " did not answer");
}

Status RunStore::Store(const proto::RunRecord& record) {
  PAWL_RETURN_IF_ERROR(WriteRunRecord(files_, home_, record));
  // This host's processes look in the run folder.
  if (home_ != run_dir_) std::ignore = WriteRunRecord(files_, run_dir_, record);
  record_ = record;
  return {};
}

}  // namespace pawl
