#ifndef PAWL_PS_CHECKPOINT_SHARD_IO_SHARD_IO_H_
#define PAWL_PS_CHECKPOINT_SHARD_IO_SHARD_IO_H_

#include <cstdint>
#include <span>
#include <vector>

#include "common/base/status.h"
#include "common/model/plan.h"
#include "proto/checkpoint.pb.h"
#include "ps/checkpoint/shard_io/shard_state.h"
#include "ps/checkpoint/store/database.h"

// Moves one shard's state to and from the disk. These calls block.
namespace pawl {

// Writes and syncs the shard's databases in `save_folder`. Frozen chunks have one of their own,
// which is linked from the newest checkpoint beside that folder if that has the same. It never
// makes `save_folder`, so a save that the coordinator has cleared away cannot come back. State that
// is not finite is kBadInput, and nothing else is.
Result<proto::SavedShard> SaveShard(Storage storage, const Path& save_folder, const Plan& plan,
                                    uint32_t shard, const ShardState& state,
                                    TransferProgress& progress);

// Reads this shard's chunks from a checkpoint that any number of shards wrote, and checks their
// hashes. A tensor that was saved in another form or type of float is converted. A slot that was
// not saved starts at zero, and restarts its chunk's count of updates. A frozen chunk that is
// damaged is listed as lost; any other damage is kDamaged. kBadInput if the checkpoint holds other
// tensors than the plan, or slots of another kind of optimizer.
Result<ShardState> LoadShard(Storage storage, const Path& checkpoint, const Plan& plan,
                             uint32_t shard, TransferProgress& progress, size_t threads = 1);

struct InitialState {
  ShardState state;         // Step 0, and zeros wherever nothing was given.
  std::vector<bool> given;  // By tensor: whether model.init_from supplied its weights.
};

// A failure to read what the job's key names is the job's, and no restart would mend it.
inline Status BlameKey(std::string_view key, const Status& status) {
  if (status.ok() || status.code() == Status::Code::kCancelled) return status;
  return Status::BadInput(status.message()).Within(key);
}

// The state of a new run. It reads model.init_from, if set: a safetensors file, a checkpoint or a
// run folder. kBadInput if that cannot be read or, model.init_exclude aside, differs from the
// model. With model.continue_from, which is a checkpoint's folder here, the state is complete and
// nothing is `given`.
Result<InitialState> InitializeShard(Storage storage, const Plan& plan, uint32_t shard,
                                     TransferProgress& progress);

// Gives a new run's parcel a worker's `values`, except in the tensors that were `given`.
void TakeInitialParcel(const Layout& layout, const Parcel& parcel, const std::vector<bool>& given,
                       std::span<const float> values, ParcelState& state);

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_SHARD_IO_SHARD_IO_H_
