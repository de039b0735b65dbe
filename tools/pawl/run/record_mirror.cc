#include "tools/pawl/run/record_mirror.h"

#include "common/run_folder/run_files.h"
#include "common/run_folder/run_record.h"
#include "ps/checkpoint/remote/store_router.h"

namespace pawl::run {
namespace {

constexpr Duration kMirrorPeriod = std::chrono::seconds(3);

Status CopyRecord(const proto::Job& job) {
  const Result<std::string> stored = AnyStorage().ReadFile(HomeOf(job) / kRecordName);
  if (stored.status().code() == Status::Code::kNotFound) return {};
  PAWL_RETURN_IF_ERROR(stored.status());
  const Path copy = Path(job.run().dir()) / kRecordName;
  if (const auto held = RealFileSystem().ReadFile(copy); held.ok() && *held == *stored) return {};
  PAWL_RETURN_IF_ERROR(RealFileSystem().MakeFolder(job.run().dir()));
  return ReplaceFile(RealFileSystem(), copy, *stored);
}

}  // namespace

Status RecordMirror::Start() {
  if (!job_.checkpoint().has_store()) return {};
  Status copied = CopyRecord(job_);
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
