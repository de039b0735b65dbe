#include "ps/shard/shard_start.h"

#include "common/protocol/standpoint.h"
#include "ps/shard/shard_saver.h"

namespace pawl {
namespace {

// The replicas have the weights of the standpoint's step, and give them when it is saved.
Status SkipTo(const proto::Standpoint& standpoint, const Plan& plan, uint32_t shard,
              ShardState& state) {
  if (StepOf(standpoint) == state.step) return {};
  if (!plan.WorkersAreTwins() || standpoint.updates_size() != plan.model.tensors_size())
    return Status::Failed("the coordinator sent a malformed standpoint");
  state.step = StepOf(standpoint);
  for (const uint32_t index : plan.layout.ParcelsOf(shard)) {
    const Parcel& parcel = plan.layout.parcels()[index];
    auto updates = state.parcels[parcel.position].updates.begin();
    for (const Chunk& chunk : plan.layout.ChunksOf(parcel))
      *updates++ = standpoint.updates(static_cast<int>(chunk.tensor));
  }
  return {};
}

}  // namespace

Result<ShardStart> ReadStart(Storage storage, const proto::Setup& setup,
                             const std::optional<Path>& checkpoint,
                             const std::shared_ptr<const Plan>& plan, uint32_t shard,
                             TransferProgress& progress, size_t threads) {
  if (progress.cancelled) return Status::Cancelled("a newer generation began");
  ShardStart read;
  if (setup.source() == proto::Setup::FEED) {
    PAWL_ASSIGN_OR_RETURN(read.tables, Tables::Open(storage, plan, shard));
  } else {
    if (checkpoint) {
      PAWL_RETURN_IF_ERROR(CheckInSight(storage.files, *checkpoint));
      PAWL_ASSIGN_OR_RETURN(read.start.state,
                            LoadShard(storage, *checkpoint, *plan, shard, progress, threads));
    } else {
      PAWL_ASSIGN_OR_RETURN(read.start, InitializeShard(storage, *plan, shard, progress));
    }
    if (setup.has_standpoint())
      PAWL_RETURN_IF_ERROR(SkipTo(setup.standpoint(), *plan, shard, read.start.state));
    PAWL_ASSIGN_OR_RETURN(read.tables, Tables::Load(storage, checkpoint, plan, shard, progress));
  }
  return read;
}

}  // namespace pawl
