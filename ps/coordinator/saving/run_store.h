#ifndef PAWL_PS_COORDINATOR_SAVING_RUN_STORE_H_
#define PAWL_PS_COORDINATOR_SAVING_RUN_STORE_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/model/plan.h"
#include "proto/checkpoint.pb.h"
#include "ps/checkpoint/format/catalog.h"
#include "ps/checkpoint/store/database.h"

namespace pawl {

// A complete checkpoint, as far as the coordinator needs to know it.
struct Saved {
  TrainState state;
  std::string digest;
  uint64_t bytes_written = 0;
  std::vector<proto::TableSize> tables;
};

// The coordinator's blocking work on the run folder, or on its store. It is used on kForegroundLane
// alone.
class RunStore {
 public:
  // Where a generation can start from.
  struct Start {
    std::optional<proto::Manifest> manifest;  // Without its lists of chunks. None in a new run.
    // In a new run: the checkpoint that model.continue_from names, for all shards to agree on, and
    // the files that it had finished with.
    std::optional<Path> continued;
    std::vector<proto::DataFile> continued_files;
    proto::RunRecord record;
    std::vector<std::string> notes;
    Status status;
    // The checkpoint that a shard called damaged is whole, or could not be checked. That shard
    // goes.
    bool false_alarm = false;
    bool outage = false;  // The store did not answer, so nothing here counts but the words.
  };

  RunStore(Storage storage, const Path& run_dir, proto::Job job = {});

  // First reads all of the checkpoint of step `damaged`, and sets it aside if that is true. With
  // `trusted_steps`, it removes the checkpoints that have more, unless no whole one would be left.
  // A run that has had a checkpoint and has none left is a failure. `rollbacks` goes into the
  // record, if that has fewer.
  Start FindStart(std::optional<uint64_t> damaged, std::optional<uint64_t> trusted_steps = {},
                  uint64_t rollbacks = 0);
  // Goes up during that reading. Any thread may call it.
  uint64_t reads() const { return reads_; }

  // Notes that the run is under way and how many losses a successor should assume. Training need
  // not wait for a disk that is full, so a failure is ignored.
  void NoteRunning(uint32_t recent_losses);
  // Notes the latest files that the run has begun, after `before` others. A failure is ignored too.
  void NoteFiles(const std::vector<proto::DataFile>& latest, uint64_t before);
  // With `finished`, the mark that tells later processes that there is nothing to do.
  Status NoteEnded(std::optional<proto::RunRecord::Finished> finished);

  Result<Path> BeginSave(const std::string& tag) { return catalog_.BeginSave(tag); }
  bool Sees(const Path& folder) { return files_.List(folder).ok(); }
  void ClearUnfinished() { catalog_.ClearUnfinished(); }
  Result<Saved> Publish(const Path& folder, const Plan& plan, const TrainState& state,
                        std::vector<proto::SavedShard> shards);
  // Keeps the best checkpoint apart, if the job says so, and removes the old ones. It spares what a
  // conviction of any worker in `newest` would return to.
  Status Tidy(const proto::CheckpointSettings& settings, const TrainState& newest);

 private:
  Status DiscardUntrusted(uint64_t trusted_steps, Start& start);
  Path FolderOf(uint64_t step) const;
  Status Verify(uint64_t step);
  Status Find(std::optional<uint64_t> damaged, uint64_t rollbacks, Start& start);
  Status BindFolderToHome(const std::optional<Checkpoint>& newest);
  Status CheckNoOutageSince(uint64_t outages) const;
  Status FindContinued(Start& start);
  void WarnOfInitFrom(Start& start);
  Status SetAsideIfDamaged(uint64_t step, Start& start);
  Status Store(const proto::RunRecord& record);

  FileSystem& files_;
  Databases& databases_;
  Path run_dir_;
  proto::Job job_;
  Path home_;
  Catalog catalog_;
  proto::RunRecord record_;
  bool had_checkpoint_ = false;
  bool unstored_ = false;  // The record on the disk lacks some of `record_`'s files or rollbacks.
  std::atomic<uint64_t> reads_ = 0;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_SAVING_RUN_STORE_H_
