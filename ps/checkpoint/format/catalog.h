#ifndef PAWL_PS_CHECKPOINT_FORMAT_CATALOG_H_
#define PAWL_PS_CHECKPOINT_FORMAT_CATALOG_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/model/plan.h"
#include "common/os/file_system.h"
#include "proto/checkpoint.pb.h"
#include "ps/checkpoint/format/train_state.h"

namespace pawl {

struct Checkpoint {
  Path path;
  proto::Manifest manifest;
};

// The manifest, with its digest, of a save that every shard has finished. It fails unless `shards`
// holds each chunk of the plan exactly once.
Result<proto::Manifest> MakeManifest(const Plan& plan, const TrainState& state,
                                     std::vector<proto::SavedShard> shards);

// The size of the checkpoint's databases.
uint64_t StoredBytes(const proto::Manifest& manifest);
// Without the files that it shares with earlier checkpoints.
uint64_t WrittenBytes(const proto::Manifest& manifest);

// The checkpoints of one run, as changed by the holder of the coordinator's lock. Every call
// blocks, and leaves the folder usable if the process or the host dies at any point in it.
class Catalog {
 public:
  struct Newest {
    std::optional<Checkpoint> checkpoint;
    // A line for the log about each newer one that this call set aside as damaged.
    std::vector<std::string> damaged;
    // Whether the folder holds anything that was ever set aside.
    bool any_set_aside = false;
  };

  Catalog(FileSystem& files, Path run_dir);

  // The newest checkpoint whose manifest is whole. One in a later format is a failure, not damage.
  Result<Newest> FindNewest();

  // Of the checkpoints, ascending.
  Result<std::vector<uint64_t>> Steps();

  // Renames a damaged checkpoint so that it is kept but never used, and returns the new path.
  Result<Path> SetAside(uint64_t step);

  // Clears away unfinished saves and makes an empty folder for the shards to write into. `tag` is
  // unique to this save.
  Result<Path> BeginSave(std::string_view tag);

  // Removes unfinished saves, as far as it can.
  void ClearUnfinished();

  // Adds the manifest, then renames the folder, durably. Returns the checkpoint's path. It replaces
  // a checkpoint of the same step, and after a crash FindNewest finds one or the other.
  Result<Path> Publish(const Path& save_folder, const proto::Manifest& manifest);

  // Removes all but the newest `keep` checkpoints.
  // It also keeps, for each of `needed_steps`, the newest that has at most so many steps.
  Status Prune(uint32_t keep, const std::vector<uint64_t>& needed_steps = {});
  // Makes RUN_DIR/best a copy of that checkpoint, which shares its files, unless it is one. After a
  // crash in between there may be none, until this is called again.
  Status KeepAsBest(uint64_t step);
  // Removes the checkpoints that have more steps, but never the oldest. Prune has let older ones go
  // only once the work before that one had passed its audits.
  Status DiscardAfter(uint64_t steps);

 private:
  Result<std::vector<std::string>> ListNames();
  Status SyncAncestors();
  Status SettleReplacements();
  Status Discard(const std::vector<std::string>& names);

  FileSystem& files_;
  Path run_dir_;
  Path folder_;
  bool ancestors_synced_ = false;
};

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_FORMAT_CATALOG_H_
