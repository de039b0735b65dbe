#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "common/base/bytes.h"
#include "common/base/hash.h"
#include "common/math/vector_ops.h"
#include "ps/checkpoint/format/manifest.h"
#include "ps/checkpoint/format/names.h"
#include "ps/checkpoint/format/resolve.h"
#include "ps/checkpoint/shard_io/shard_io.h"
#include "ps/checkpoint/store/stored_file.h"

namespace pawl {
namespace {

// One array of one chunk.
struct PendingWrite {
  std::string key;
  std::span<const float> values;
  const proto::TensorSpec* tensor;  // Null for a block of the replicas' state.
  std::string_view array;
  std::string* hash;  // In the SavedShard.
};

class ShardWriter {
 public:
  ShardWriter(Storage storage, const Plan& plan, uint32_t shard, const ShardState& state,
              TransferProgress& progress)
      : storage_(storage),
        plan_(plan),
        shard_(shard),
        step_(state.step),
        // Every checkpoint would inherit damage, so the run's result is given a full check.
        check_(step_ >= plan.batching.total_steps() || !state.lost.empty()
                   ? FileCheck::kWhole
                   : FileCheck::kTailIfEnough),
        progress_(progress) {
    AddParcels(plan.layout, state.parcels);
    AddParcels(plan.frozen_layout, state.frozen);
    if (plan.replicated()) AddState(state);
    std::ranges::sort(changing_, {}, &PendingWrite::key);
    std::ranges::sort(frozen_, {}, &PendingWrite::key);
  }

  Result<proto::SavedShard> Save(const Path& save_folder) && {
    PAWL_RETURN_IF_ERROR(Write(changing_, save_folder / ShardName(shard_), saved_));
    if (!frozen_.empty()) PAWL_RETURN_IF_ERROR(SaveFrozen(save_folder));
    return std::move(saved_);
  }

 private:
  void AddParcels(const Layout& layout, const std::vector<ParcelState>& parcels) {
    CHECK_EQ(parcels.size(), layout.ParcelsOf(shard_).size());
    for (const uint32_t parcel_index : layout.ParcelsOf(shard_)) {
      const Parcel& parcel = layout.parcels()[parcel_index];
      const ParcelState& held = parcels[parcel.position];
      CHECK_EQ(held.updates.size(), parcel.chunks);
      auto updates = held.updates.begin();
      for (const Chunk& chunk : layout.ChunksOf(parcel)) {
        proto::SavedChunk& saved_chunk = *saved_.add_chunks();
        saved_chunk.set_tensor(chunk.tensor);
        saved_chunk.set_index(chunk.index);
        saved_chunk.set_updates(*updates++);
        const proto::TensorSpec& tensor = plan_.model.tensors(static_cast<int>(chunk.tensor));
        const TensorRule& rule = plan_.rules[chunk.tensor];
        const auto add = [&](std::string_view array, const Buffer& buffer) {
          CHECK_EQ(buffer.size(), parcel.size);
          (tensor.form() == proto::TensorSpec::BYTES ? frozen_ : changing_)
              .push_back({ChunkKey(tensor.name(), array, chunk.index),
                          chunk.In(parcel, buffer.values()), &tensor, array,
                          saved_chunk.add_hashes()});
        };
        add(kWeightsName, held.weights);
        for (size_t slot = 0; slot < rule.slots.size(); ++slot) {
          add(rule.slots[slot], held.slots[slot]);
        }
      }
    }
  }

  void AddState(const ShardState& state) {
    saved_.set_state_bytes(state.state_bytes);
    const StateBlocks blocks = {state.state_bytes, plan_.layout.shards()};
    for (size_t i = 0; i < state.state_blocks.size(); ++i) {
      changing_.push_back({StateKey(blocks.At(shard_, i)),
                           state.state_blocks[i].values(),
                           nullptr,
                           {},
                           saved_.add_state_hashes()});
    }
  }

  // Checks and hashes an array, unless that is done.
  Status Prepare(const PendingWrite& write) {
    if (progress_.cancelled) return Status::Cancelled("the save was abandoned");
    progress_.bytes += write.values.size_bytes();
    if (!write.hash->empty()) return {};
    if (write.tensor != nullptr && write.tensor->form() == proto::TensorSpec::FLOATS &&
        !AllFinite(write.values)) {
      return Status::BadInput(fmt::format("tensor '{}' has NaN or infinity in its {} at step {}",
                                          write.tensor->name(), write.array, step_));
    }
    *write.hash = Hash(BytesOf(write.values));
    return {};
  }

  Status Write(const std::vector<PendingWrite>& writes, const Path& folder,
               proto::SavedShard& database) {
    if (progress_.cancelled) return Status::Cancelled("the save was abandoned");
    PAWL_ASSIGN_OR_RETURN(const auto writer, storage_.databases.Create(folder));
    for (const PendingWrite& write : writes) {
      PAWL_RETURN_IF_ERROR(Prepare(write));
      PAWL_RETURN_IF_ERROR(writer->Add(write.key, write.values));
    }
    PAWL_ASSIGN_OR_RETURN(std::vector<proto::SavedFile> files, writer->Finish(progress_));
    for (proto::SavedFile& file : files) *database.add_files() = std::move(file);
    return {};
  }

  Status SaveFrozen(const Path& save_folder) {
    for (const PendingWrite& write : frozen_) PAWL_RETURN_IF_ERROR(Prepare(write));
    const Path folder = save_folder / FrozenName(shard_);
    const auto earlier = FindSameFrozen(save_folder.parent_path());
    if (!earlier) return Write(frozen_, folder, *saved_.mutable_frozen());
    *saved_.mutable_frozen() = earlier->second;
    saved_.set_frozen_inherited(true);
    return LinkDatabase(storage_.files, earlier->first, folder, earlier->second, progress_.bytes);
  }

  // The newest checkpoint's database of frozen chunks, if it has just these and seems whole.
  std::optional<std::pair<Path, proto::SavedShard>> FindSameFrozen(const Path& checkpoints) const {
    const Result<Path> newest = ResolveCheckpoint(storage_.files, checkpoints);
    if (!newest.ok()) return std::nullopt;
    const Result<proto::Manifest> manifest = ReadManifest(storage_.files, *newest);
    if (!manifest.ok() || static_cast<int>(shard_) >= manifest->shards_size()) return std::nullopt;
    const proto::SavedShard& earlier = manifest->shards(static_cast<int>(shard_));
    if (FrozenChunks(manifest->model(), earlier) != FrozenChunks(plan_.model, saved_)) {
      return std::nullopt;
    }
    const Path folder = *newest / FrozenName(shard_);
    if (!earlier.has_frozen() || !CheckFiles(folder, earlier.frozen()).ok()) return std::nullopt;
    return std::pair(folder, earlier.frozen());
  }

  Status CheckFiles(const Path& folder, const proto::SavedShard& database) const {
    for (const proto::SavedFile& saved : database.files()) {
      PAWL_ASSIGN_OR_RETURN(const auto file, OpenStoredFile(storage_.databases, folder, saved));
      WatchedFile watched(*file, progress_);
      PAWL_RETURN_IF_ERROR(CheckStoredFile(watched, folder, saved, check_));
    }
    return {};
  }

  // The key and the hash of each.
  static std::vector<std::string> FrozenChunks(const proto::ModelSpec& model,
                                               const proto::SavedShard& saved) {
    std::vector<std::string> chunks;
    for (const proto::SavedChunk& chunk : saved.chunks()) {
      const auto tensor = static_cast<int>(chunk.tensor());
      if (model.tensors(tensor).form() != proto::TensorSpec::BYTES) continue;
      chunks.push_back(ChunkKey(model.tensors(tensor).name(), kWeightsName, chunk.index()) +
                       chunk.hashes(0));
    }
    return chunks;
  }

  const Storage storage_;
  const Plan& plan_;
  const uint32_t shard_;
  const uint64_t step_;
  const FileCheck check_;  // Of files that are to be linked.
  TransferProgress& progress_;
  proto::SavedShard saved_;
  // In key order.
  std::vector<PendingWrite> changing_;
  std::vector<PendingWrite> frozen_;
};

}  // namespace

Result<proto::SavedShard> SaveShard(Storage storage, const Path& save_folder, const Plan& plan,
                                    uint32_t shard, const ShardState& state,
                                    TransferProgress& progress) {
  return ShardWriter(storage, plan, shard, state, progress).Save(save_folder);
}

}  // namespace pawl
