#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "common/bytes.h"
#include "common/hash.h"
#include "common/math/vector_ops.h"
#include "ps/checkpoint/names.h"
#include "ps/checkpoint/shard_io.h"

namespace pawl {
namespace {

// One array of one chunk.
struct PendingWrite {
  std::string key;
  std::span<const float> values;
  std::string_view tensor;
  std::string_view array;
  std::string* hash;  // In the SavedShard.
};

// Lists the shard's chunks in `saved`, and returns their arrays in key order.
std::vector<PendingWrite> PlanWrites(const Plan& plan, uint32_t shard, const ShardState& state,
                                     proto::SavedShard& saved) {
  std::vector<PendingWrite> writes;
  CHECK_EQ(state.parcels.size(), plan.layout.ParcelsOf(shard).size());
  for (const uint32_t parcel_index : plan.layout.ParcelsOf(shard)) {
    const Parcel& parcel = plan.layout.parcels()[parcel_index];
    const ParcelState& held = state.parcels[parcel.position];
    CHECK_EQ(held.updates.size(), parcel.chunks);
    auto updates = held.updates.begin();
    for (const Chunk& chunk : plan.layout.ChunksOf(parcel)) {
      proto::SavedChunk& saved_chunk = *saved.add_chunks();
      saved_chunk.set_tensor(chunk.tensor);
      saved_chunk.set_index(chunk.index);
      saved_chunk.set_updates(*updates++);
      const std::string& tensor = plan.model.tensors(chunk.tensor).name();
      const auto add = [&](std::string_view array, const Buffer& buffer) {
        CHECK_EQ(buffer.size(), parcel.size);
        writes.push_back({ChunkKey(tensor, array, chunk.index),
                          buffer.values().subspan(chunk.offset - parcel.offset, chunk.size), tensor,
                          array, saved_chunk.add_hashes()});
      };
      add(kWeightsName, held.weights);
      const std::vector<std::string>& slots = plan.rules[chunk.tensor].slots;
      for (size_t slot = 0; slot < slots.size(); ++slot) add(slots[slot], held.slots[slot]);
    }
  }
  std::ranges::sort(writes, {}, &PendingWrite::key);
  return writes;
}

}  // namespace

Result<proto::SavedShard> SaveShard(Storage storage, const Path& save_folder, const Plan& plan,
                                    uint32_t shard, const ShardState& state,
                                    TransferProgress& progress) {
  const Status cancelled = Status::Cancelled("the save was abandoned");
  if (progress.cancelled) return cancelled;
  PAWL_ASSIGN_OR_RETURN(const auto writer,
                        storage.databases.Create(save_folder / ShardName(shard)));
  proto::SavedShard saved;
  for (const PendingWrite& write : PlanWrites(plan, shard, state, saved)) {
    if (!AllFinite(write.values)) {
      return Status::Failed(fmt::format("tensor '{}' has NaN or infinity in its {} at step {}",
                                        write.tensor, write.array, state.step));
    }
    *write.hash = Hash(BytesOf(write.values));
    PAWL_RETURN_IF_ERROR(writer->Add(write.key, write.values));
    progress.bytes += write.values.size_bytes();
    if (progress.cancelled) return cancelled;
  }
  PAWL_ASSIGN_OR_RETURN(std::vector<proto::SavedFile> files, writer->Finish());
  for (proto::SavedFile& file : files) *saved.add_files() = std::move(file);
  return saved;
}

}  // namespace pawl
