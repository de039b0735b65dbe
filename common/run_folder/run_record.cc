#include "common/run_folder/run_record.h"

#include <cstdlib>

#include "common/base/limits.h"
#include "common/job/changes.h"
#include "common/job/script_settings.h"
#include "common/model/batching.h"
#include "common/run_folder/run_files.h"
#include "common/run_folder/sealed_file.h"

namespace pawl {
namespace {

constexpr SealedFormat kRunRecordFormat = {"PAWL-RUN", 1};
constexpr char kEarlierFinishVariable[] = "PAWL_EARLIER_FINISH";

std::string NameOfFinish(const proto::RunRecord& record) {
  return std::to_string(record.finished().coordinator());
}

}  // namespace

Result<std::string> ReadStoreName(FileSystem& files, const Path& run_dir) {
  PAWL_ASSIGN_OR_RETURN(const std::string line, files.ReadFile(run_dir / kStoreName));
  return line.substr(0, line.find('\n'));
}

Result<bool> IsBoundToStore(FileSystem& files, const Path& run_dir, const proto::Job& job) {
  const Result<std::string> store = ReadStoreName(files, run_dir);
  if (store.status().code() == Status::Code::kNotFound) return false;
  PAWL_RETURN_IF_ERROR(store.status());
  if (*store == job.checkpoint().store()) return true;
  return Status::BadInput(fmt::format(
      "the run in {} keeps its checkpoints in {}; set checkpoint.store to that, or another run.dir",
      run_dir.string(), *store));
}

Status BindToStore(FileSystem& files, const Path& run_dir, const proto::Job& job) {
  return ReplaceFile(files, run_dir / kStoreName, job.checkpoint().store() + '\n');
}

Status NotCopiedYet(const proto::Job& job) {
  return Status::BadInput(fmt::format(
      "checkpoint.store: {0} lacks the newest checkpoint of the run in {1}; to go on with that "
      "run, use `pawl ckpt copy {1} {0}`, or else set another run.dir",
      job.checkpoint().store(), job.run().dir()));
}

Result<proto::RunRecord> ReadRunRecord(FileSystem& files, const Path& run_dir) {
  const Path path = run_dir / kRecordName;
  const Result<std::string> bytes = files.ReadFile(path);
  proto::RunRecord record;
  if (bytes.status().code() == Status::Code::kNotFound) return record;
  if (!bytes.ok()) return bytes.status();
  PAWL_RETURN_IF_ERROR(
      Unseal(kRunRecordFormat, *bytes, record).Within("cannot read " + path.string()));
  return record;
}

Status WriteRunRecord(FileSystem& files, const Path& run_dir, const proto::RunRecord& record) {
  return ReplaceFile(files, run_dir / kRecordName, Seal(kRunRecordFormat, record));
}

bool HasFinishedSinceStart(const proto::RunRecord& record) {
  const char* given = std::getenv(kEarlierFinishVariable);
  static const std::string earlier = given != nullptr ? given : NameOfFinish(record);
  return record.has_finished() && NameOfFinish(record) != earlier;
}

void NoteFinishAtStart(const proto::RunRecord& record) {
  setenv(kEarlierFinishVariable, NameOfFinish(record).c_str(), /*overwrite=*/1);
}

bool HasFinished(const proto::RunRecord& record, const proto::Job& given) {
  if (!record.has_finished()) return false;
  const proto::RunRecord::Finished& finished = record.finished();
  const proto::Job job = WithScriptSettings(given, finished.settings());
  const uint64_t fewest_samples = job.data().drop_last() ? job.train().batch_size() : 1;
  if (finished.samples() < fewest_samples || finished.samples() > kMaxSamples ||
      !CompareJobs(finished.job(), job).ok()) {
    return false;
  }
  return Batching(job, job.data().follow() ? kMaxSamples : finished.samples()).total_steps() <=
             finished.step() ||
         (finished.early() && job.train().patience() == finished.job().train().patience());
}

}  // namespace pawl
