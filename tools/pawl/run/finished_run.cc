#include "tools/pawl/run/finished_run.h"

#include <algorithm>
#include <functional>
#include <map>

#include "common/base/strings.h"
#include "common/job/changes.h"
#include "common/job/script_settings.h"
#include "common/program/program.h"
#include "common/run_folder/run_files.h"
#include "common/run_folder/run_record.h"
#include "ps/checkpoint/format/names.h"
#include "worker/data/formats/matched_folders.h"
#include "worker/data/source/glob.h"
#include "worker/data/source/stamp.h"

namespace pawl::run {
namespace {

std::string_view HowToTrainOnNewFiles(const proto::Job& job,
                                      const proto::RunRecord::Finished& finished) {
  if (job.data().format() == proto::DataSettings::IDX) return "set another run.dir";
  if (finished.early())
    return "train.patience has ended this run, so start one with model.continue_from and "
           "data.follow";
  if (job.data().follow()) return "train.steps has ended this run, so raise it or remove it";
  return "to train on each new file as it comes, set data.follow = true";
}

void WarnOfChangedFiles(const proto::Job& job, const proto::RunRecord::Finished& finished) {
  if (!job.model().has_kind()) return;
  const Result<std::vector<Path>> paths =
      ListFiles(std::vector(job.data().train().begin(), job.data().train().end()), nullptr,
                MatchedFoldersOf(job.data()));
  const Result<FileStamp> record = FileStamp::Of(Path(job.run().dir()) / kRecordName);
  if (!paths.ok() || !record.ok()) return;
  std::map<Path, FileStamp> trained;
  for (const proto::DataFile& file : finished.files())
    trained[file.path()] = {file.bytes(), file.modified()};

  std::vector<std::string> changed;
  for (const Path& path : *paths) {
    const Result<FileStamp> stamp = FileStamp::Of(path);
    if (!stamp.ok()) continue;
    // A run of checkpoint format 1 has no list.
    if (trained.empty() ? stamp->modified > record->modified : trained[path] != *stamp)
      changed.push_back(path.string());
  }
  if (changed.empty()) return;
  PrintNote(fmt::format(
      "warning: data.train has files that are new or changed since then, and they are not trained "
      "on: {}; {}",
      ListFew(changed), HowToTrainOnNewFiles(job, finished)));
}

}  // namespace

bool SayIfFinished(const proto::Job& job) {
  const Result<proto::RunRecord> record = ReadRunRecord(RealFileSystem(), job.run().dir());
  NoteFinishAtStart(record.ok() ? *record : proto::RunRecord());
  if (!record.ok() || !HasFinished(*record, job)) return false;
  const proto::RunRecord::Finished& finished = record->finished();
  PrintNote(fmt::format("the run in {} has already finished at step {}, digest {}",
                        HomeOf(job).string(), finished.step(), finished.digest()));
  std::vector<JobChange> changes =
      *CompareJobs(finished.job(), WithScriptSettings(job, finished.settings()));
  std::erase_if(changes, std::not_fn(&JobChange::alters_result));
  for (const JobChange& change : changes) PrintNote("warning: not applied: " + change.line);
  if (!changes.empty())
    PrintNote("to train with these changes, set another run.dir, or make the run longer");
  WarnOfChangedFiles(job, finished);
  if (finished.has_settings()) {
    PrintNote(
        "no worker is started, so changes to the script's settings do not count; to go on, "
        "give train.steps or train.epochs in the job or on the command line");
  }
  const Path last = Path(job.run().dir()) / kCheckpointsName / StepName(finished.step());
  if (std::error_code missing;
      !job.checkpoint().has_store() && !exists(last / kManifestName, missing)) {
    PrintNote(
        fmt::format("warning: {} is missing; to train again from the newest checkpoint, remove {}",
                    last.string(), (Path(job.run().dir()) / kRecordName).string()));
  }
  return true;
}

}  // namespace pawl::run
