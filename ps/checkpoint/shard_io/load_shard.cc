#include <algorithm>
#include <tuple>

#include "common/job/format.h"
#include "common/model/model_spec.h"
#include "common/os/thread_team.h"
#include "ps/checkpoint/format/reader.h"
#include "ps/checkpoint/shard_io/shard_io.h"
#include "ps/checkpoint/tensors/tensor_bytes.h"

namespace pawl {
namespace {

struct PendingRead {
  ArrayId id;
  uint64_t index;
  std::span<float> values;
  std::optional<uint32_t> frozen_chunk;  // Its number in Plan::frozen_layout, if it is there.
};

// A chunk of a tensor that was saved in another form or type.
struct PendingConversion {
  int saved;  // The tensor's index in the checkpoint.
  const proto::TensorSpec* target;
  uint64_t index;
  std::span<float> values;
};

struct PendingWork {
  std::vector<std::vector<PendingRead>> reads;  // By the shard that saved them.
  std::vector<PendingConversion> conversions;
};

bool IsLost(const PendingRead& read, const Status& outcome) {
  return read.frozen_chunk && outcome.code() == Status::Code::kDamaged;
}

bool HaveSameChunks(const proto::TensorSpec& a, const proto::TensorSpec& b) {
  return DtypeOf(a) == DtypeOf(b) && IsExact(a) == IsExact(b);
}

std::string OptimizerName(proto::OptimizerSettings::Kind kind) {
  return ChoiceName(*proto::OptimizerSettings::Kind_descriptor()->FindValueByNumber(kind));
}

// The checkpoint's index for each of the plan's tensors.
Result<std::vector<int>> MatchSavedTensors(const CheckpointReader& reader, const Plan& plan) {
  const auto differ = [&](const std::string& name, const std::string& saved,
                          const std::string& now) {
    return Status::BadInput(fmt::format("tensor '{}' is {} in {} and {} now", name, saved,
                                        reader.folder().string(), now));
  };
  std::vector<int> matches;
  std::vector<bool> matched(reader.tensors());
  for (const proto::TensorSpec& tensor : plan.model.tensors()) {
    const std::optional<int> found = reader.FindTensor(tensor.name());
    if (!found) return differ(tensor.name(), "missing", FormatShape(tensor));
    if (!std::ranges::equal(tensor.shape(), reader.Spec(*found).shape())) {
      return differ(tensor.name(), FormatShape(reader.Spec(*found)), FormatShape(tensor));
    }
    const proto::TensorSpec& spec = reader.Spec(*found);
    const bool converts = !IsExact(spec) && !IsExact(tensor) && IsFloatDtype(DtypeOf(spec)) &&
                          IsFloatDtype(DtypeOf(tensor));
    if (spec.hash() != tensor.hash() || (spec.dtype() != tensor.dtype() && !converts)) {
      return differ(tensor.name(), "of one type", "of another");
    }
    // Optimizers use the same slot names for different things.
    const proto::SavedTensor& saved = reader.manifest().tensors(*found);
    const TensorRule& rule = plan.rules[matches.size()];
    if (!saved.slots().empty() && !rule.frozen && saved.optimizer() != rule.kind) {
      return differ(tensor.name(), "trained by " + OptimizerName(saved.optimizer()),
                    "by " + OptimizerName(rule.kind));
    }
    matches.push_back(*found);
    matched[*found] = true;
  }
  for (int tensor = 0; tensor < reader.tensors(); ++tensor) {
    const proto::TensorSpec& spec = reader.Spec(tensor);
    if (!matched[tensor]) return differ(spec.name(), FormatShape(spec), "missing");
  }
  return matches;
}

// Takes a parcel of zeros, and adds to `work` what the checkpoint has of it.
ParcelState PrepareParcel(const CheckpointReader& reader, const Plan& plan, const Layout& layout,
                          const Parcel& parcel, const std::vector<int>& matches, Slab& slab,
                          PendingWork& work) {
  ParcelState state = TakeParcel(plan, layout, parcel, slab);
  for (const Chunk& chunk : layout.ChunksOf(parcel)) {
    const auto part = [&](Buffer& buffer) {
      return buffer.mutable_values().subspan(chunk.offset - parcel.offset, chunk.size);
    };
    const int tensor = matches[chunk.tensor];
    std::optional<uint32_t> frozen_chunk;
    if (reader.Spec(tensor).form() == proto::TensorSpec::BYTES && &layout == &plan.frozen_layout) {
      frozen_chunk = static_cast<uint32_t>(&chunk - layout.chunks().data());
    }
    const auto read = [&](ArrayId id, Buffer& buffer) {
      work.reads[reader.ShardOf(tensor, chunk.index)].push_back(
          {id, chunk.index, part(buffer), frozen_chunk});
    };
    const proto::TensorSpec& target = plan.model.tensors(static_cast<int>(chunk.tensor));
    uint64_t updates = 0;
    if (HaveSameChunks(reader.Spec(tensor), target)) {
      read({tensor, 0}, state.weights);
      updates = reader.Updates(tensor, chunk.index);
    } else {
      // One of the two is frozen, so no slot is read.
      work.conversions.push_back({tensor, &target, chunk.index, part(state.weights)});
      updates = reader.MostUpdates(tensor);
    }
    const std::vector<std::string>& needed = plan.rules[chunk.tensor].slots;
    for (size_t slot = 0; slot < needed.size(); ++slot) {
      if (const std::optional<ArrayId> id = reader.FindArray(tensor, needed[slot])) {
        read(*id, state.slots[slot]);
      } else {
        updates = 0;
      }
    }
    state.updates.push_back(updates);
  }
  return state;
}

}  // namespace

Result<ShardState> LoadShard(Storage storage, const Path& checkpoint, const Plan& plan,
                             uint32_t shard, TransferProgress& progress, size_t threads) {
  const Status cancelled = Status::Cancelled("the load was abandoned");
  PAWL_ASSIGN_OR_RETURN(CheckpointReader reader,
                        CheckpointReader::OpenManifest(storage, checkpoint));
  PAWL_ASSIGN_OR_RETURN(const std::vector<int> matches, MatchSavedTensors(reader, plan));

  ShardState state = {.step = reader.manifest().step()};
  PendingWork work;
  std::vector<std::vector<PendingRead>>& reads = work.reads;
  reads.resize(reader.manifest().shards_size());
  for (const auto& [layout, parcels] :
       {std::pair(&plan.layout, &state.parcels), std::pair(&plan.frozen_layout, &state.frozen)}) {
    Slab slab = SlabForParcels(plan, *layout, shard);
    for (const uint32_t parcel : layout->ParcelsOf(shard)) {
      if (progress.cancelled) return cancelled;
      parcels->push_back(
          PrepareParcel(reader, plan, *layout, layout->parcels()[parcel], matches, slab, work));
    }
  }

  // One database is open at a time, and each array is read in the order in which it is stored.
  ThreadTeam team(threads);
  for (int source = 0; source < reader.manifest().shards_size(); ++source) {
    // Some shard checks even a database with no chunk, so that loading and verifying agree.
    if (source % plan.layout.shards() != shard && reads[source].empty()) continue;
    PAWL_RETURN_IF_ERROR(reader.OpenShard(source));
    std::ranges::sort(reads[source], {}, [&](const PendingRead& read) {
      return std::tuple(std::string_view(reader.Spec(read.id.tensor).name()),
                        reader.ArrayName(read.id), read.index);
    });
    std::vector<Status> outcomes(reads[source].size());
    std::atomic<bool> failed = false;
    team.ForEach(outcomes.size(), [&](size_t i) {
      if (failed) return;
      const PendingRead& read = reads[source][i];
      outcomes[i] =
          progress.cancelled ? cancelled : reader.ReadChunk(read.id, read.index, read.values);
      if (!outcomes[i].ok() && !IsLost(read, outcomes[i])) failed = true;
      progress.bytes += read.values.size_bytes();
    });
    for (size_t i = 0; i < outcomes.size(); ++i) {
      const PendingRead& read = reads[source][i];
      if (IsLost(read, outcomes[i])) {
        state.lost.push_back(
            {*read.frozen_chunk, reader.HashOf(read.id.tensor, read.index), outcomes[i]});
      } else {
        PAWL_RETURN_IF_ERROR(outcomes[i]);
      }
    }
    reader.CloseShard(source);
  }
  state.state_bytes = StateBlocksOf(reader.manifest()).bytes;
  const StateBlocks blocks = {state.state_bytes, plan.layout.shards()};
  for (uint64_t i = 0; i < blocks.CountOf(shard); ++i) {
    if (progress.cancelled) return cancelled;
    const uint64_t block = blocks.At(shard, i);
    Buffer& values = state.state_blocks.emplace_back(Buffer::Allocate(blocks.ExtentOf(block).size));
    PAWL_RETURN_IF_ERROR(reader.ReadStateBlock(block, values.mutable_values()));
    progress.bytes += values.values().size_bytes();
  }
  for (const PendingConversion& conversion : work.conversions) {
    if (progress.cancelled) return cancelled;
    PAWL_RETURN_IF_ERROR(TensorBytes::Of(reader, conversion.saved)
                             .ReadChunk(*conversion.target, conversion.index, conversion.values));
    progress.bytes += conversion.values.size_bytes();
  }
  return state;
}

}  // namespace pawl
