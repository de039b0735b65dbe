#include "tools/pawl/run/record_mirror.h"

#include <future>
#include <thread>

#include "common/run_folder/run_files.h"
#include "common/run_folder/run_record.h"
#include "ps/checkpoint/remote/store_router.h"

namespace pawl::run {
namespace {

constexpr Duration kMirrorPeriod = std::chrono::seconds(3);

// The record of a run that has not come to the store yet stays. If it tells of a finish, no
// coordinator will start and check the store, so this does.
Status CheckOwnRecord(const proto::Job& job) {
  const Result<proto::RunRecord> own = ReadRunRecord(RealFileSystem(), job.run().dir());
  if (!own.ok() || !own->has_finished()) return {};
  const Result<proto::RunRecord> stored = ReadRunRecord(AnyStorage(), HomeOf(job));
  PAWL_RETURN_IF_ERROR(stored.status());
  return stored->finished().digest() == own->finished().digest() ? Status() : NotCopiedYet(job);
}

// kNotFound if the store has none.
Status CopyRecord(const proto::Job& job) {
  PAWL_ASSIGN_OR_RETURN(const bool bound, IsBoundToStore(RealFileSystem(), job.run().dir(), job));
  if (!bound && RealFileSystem().List(Path(job.run().dir()) / kCheckpointsName).ok())
    return CheckOwnRecord(job);
  PAWL_ASSIGN_OR_RETURN(const std::string stored, AnyStorage().ReadFile(HomeOf(job) / kRecordName));
  FileSystem& disk = RealFileSystem();
  const Path copy = Path(job.run().dir()) / kRecordName;
  if (const auto held = disk.ReadFile(copy); held.ok() && *held == stored) return {};
  PAWL_RETURN_IF_ERROR(disk.MakeFolder(job.run().dir()));
  PAWL_RETURN_IF_ERROR(BindToStore(disk, job.run().dir(), job));
  return ReplaceFile(disk, copy, stored);
}

// The store has been emptied. That the run had a checkpoint stays known, so none starts afresh.
Status ForgetFinish(const proto::Job& job) {
  Result<proto::RunRecord> record = ReadRunRecord(RealFileSystem(), job.run().dir());
  if (!record.ok() || !record->has_finished()) return {};
  record->clear_finished();
  return WriteRunRecord(RealFileSystem(), job.run().dir(), *record);
}

}  // namespace

Status RecordMirror::Start(HealthFile& health) {
  if (!job_.checkpoint().has_store()) return {};
  // The S3 client's threads start from this one, and so take no signal either.
  std::packaged_task copy([this] { return CopyRecord(job_); });
  std::future<Status> outcome = copy.get_future();
  std::thread thread = StartQuietThread([&copy] { copy(); });
  while (outcome.wait_for(std::chrono::seconds(1)) == std::future_status::timeout)
    std::ignore = health.Touch(Now());
  thread.join();
  Status copied = outcome.get();
  if (copied.code() == Status::Code::kNotFound) copied = ForgetFinish(job_);
  // With data.follow, an earlier finish that came later would look like today's.
  started_ = copied.ok() || !job_.data().follow();
  return copied;
}

void RecordMirror::Refresh() {
  if (!started_ || Now() < due_ || busy_->exchange(true)) return;
  due_ = Now() + kMirrorPeriod;
  if (!lane_) lane_.emplace(Duration());
  lane_->Post([job = job_, busy = busy_] {
    std::ignore = CopyRecord(job);
    *busy = false;
  });
}

}  // namespace pawl::run
