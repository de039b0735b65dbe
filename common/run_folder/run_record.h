#ifndef PAWL_COMMON_RUN_FOLDER_RUN_RECORD_H_
#define PAWL_COMMON_RUN_FOLDER_RUN_RECORD_H_

#include "common/base/status.h"
#include "common/os/file_system.h"
#include "proto/checkpoint.pb.h"

namespace pawl {

// Where the run's checkpoints and its record are: checkpoint.store, or else the run folder. With a
// store, a run folder has a copy of the record.
inline Path HomeOf(const proto::Job& job) {
  return job.checkpoint().has_store() ? job.checkpoint().store() : job.run().dir();
}

// The store that the run in that folder keeps its checkpoints in. kNotFound if it has none.
Result<std::string> ReadStoreName(FileSystem& files, const Path& run_dir);
// A run folder stays with its store, so that no change of checkpoint.store can start the run afresh
// or take it back. Returns whether it has one yet, and kBadInput if that is not the job's.
Result<bool> IsBoundToStore(FileSystem& files, const Path& run_dir, const proto::Job& job);
Status BindToStore(FileSystem& files, const Path& run_dir, const proto::Job& job);
// The refusal of a store that is behind the checkpoints in the run folder.
Status NotCopiedYet(const proto::Job& job);

// An empty record if the run folder has none yet.
Result<proto::RunRecord> ReadRunRecord(FileSystem& files, const Path& run_dir);

Status WriteRunRecord(FileSystem& files, const Path& run_dir, const proto::RunRecord& record);

// Whether the run finished and `job` asks for nothing more. False for a job that could not resume
// the run, so that the coordinator gets to say why.
bool HasFinished(const proto::RunRecord& record, const proto::Job& job);

// A run with data.follow may have more to do whenever it is started, so HasFinished is false. Its
// processes go by this: whether the finish is another than the one that they first saw.
bool HasFinishedSinceStart(const proto::RunRecord& record);
// Makes this the one that this process and its children first saw. Call it before any thread
// starts.
void NoteFinishAtStart(const proto::RunRecord& record);

}  // namespace pawl

#endif  // PAWL_COMMON_RUN_FOLDER_RUN_RECORD_H_
