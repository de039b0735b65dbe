#include "tests/unit/checkpoint/fixture.h"

#include <glog/logging.h>

#include <algorithm>
#include <fstream>

#include "common/base/bytes.h"
#include "common/base/hash.h"
#include "common/base/random.h"

namespace pawl {
namespace {

uint64_t SeedOf(uint64_t step, std::string_view tensor, std::string_view array) {
  return LoadNumber<uint64_t>(Hash(fmt::format("{} {} {}", step, tensor, array)).data());
}

float ValueOf(uint64_t seed, uint64_t element) {
  return static_cast<float>(Scramble(seed + element) >> 40) * 0x1p-23F - 1;
}

}  // namespace

Plan PlanOf(const Shapes& shapes, uint32_t shards, proto::Job job) {
  proto::ModelSpec model;
  model.set_samples(1000);
  for (const auto& [name, shape] : shapes) {
    proto::TensorSpec& tensor = *model.add_tensors();
    tensor.set_name(name);
    tensor.set_frozen(name == "frozen");
    for (const uint64_t extent : shape) tensor.add_shape(extent);
  }
  job.mutable_cluster()->set_shards(shards);
  if (!job.optimizer().has_kind())
    job.mutable_optimizer()->set_kind(proto::OptimizerSettings::ADAM);
  return **Plan::Make(job, model);
}

Plan TinyPlan(uint32_t shards, proto::Job job) {
  return PlanOf({{"w", {2, 3}}, {"b", {5}}}, shards, std::move(job));
}

Plan MixedPlan(uint32_t shards, proto::Job job) {
  return PlanOf(
      {{"wide", {3, 50001}}, {"frozen", {7}}, {"empty", {0, 4}}, {"scalar", {}}, {"bias", {900}}},
      shards, std::move(job));
}

float ValueAt(uint64_t step, std::string_view tensor, std::string_view array, uint64_t element) {
  return ValueOf(SeedOf(step, tensor, array), element);
}

ShardState StateAt(const Plan& plan, uint32_t shard, uint64_t step) {
  ShardState state = {.step = step};
  for (const uint32_t index : plan.layout.ParcelsOf(shard)) {
    const Parcel& parcel = plan.layout.parcels()[index];
    ParcelState& held = state.parcels.emplace_back();
    held.weights = Buffer::Zeros(parcel.size);
    for (size_t i = 0; i < plan.SlotsOf(parcel); ++i) held.slots[i] = Buffer::Zeros(parcel.size);
    for (const Chunk& chunk : plan.layout.ChunksOf(parcel)) {
      const auto fill = [&](std::string_view array, Buffer& buffer) {
        const uint64_t seed = SeedOf(step, plan.model.tensors(chunk.tensor).name(), array);
        float* values = &buffer.mutable_values()[chunk.offset - parcel.offset];
        for (uint64_t i = 0; i < chunk.size; ++i) {
          values[i] = ValueOf(seed, chunk.index * kChunkElements + i);
        }
      };
      fill("weights", held.weights);
      const std::vector<std::string>& slots = plan.rules[chunk.tensor].slots;
      for (size_t i = 0; i < slots.size(); ++i) fill(slots[i], held.slots[i]);
      held.updates.push_back(step + chunk.index);
    }
  }
  return state;
}

testing::AssertionResult SameState(const ShardState& actual, const ShardState& expected) {
  if (actual.step != expected.step || actual.parcels.size() != expected.parcels.size()) {
    return testing::AssertionFailure() << "another step or number of parcels";
  }
  const auto same = [](const Buffer& a, const Buffer& b) {
    return BytesOf(a.values()) == BytesOf(b.values());
  };
  for (size_t i = 0; i < actual.parcels.size(); ++i) {
    const ParcelState& a = actual.parcels[i];
    const ParcelState& b = expected.parcels[i];
    if (!same(a.weights, b.weights)) return testing::AssertionFailure() << "weights of " << i;
    if (!std::ranges::equal(a.slots, b.slots, same)) {
      return testing::AssertionFailure() << "slots of " << i;
    }
    if (a.updates != b.updates) return testing::AssertionFailure() << "updates of " << i;
  }
  return testing::AssertionSuccess();
}

Result<Checkpoint> SaveStep(Storage storage, const Path& run_dir, const Plan& plan, uint64_t step,
                            std::string_view tag) {
  Catalog catalog(storage.files, run_dir);
  PAWL_ASSIGN_OR_RETURN(const Path folder, catalog.BeginSave(tag));
  std::vector<proto::SavedShard> shards(plan.layout.shards());
  for (uint32_t shard = 0; shard < shards.size(); ++shard) {
    TransferProgress progress;
    PAWL_ASSIGN_OR_RETURN(shards[shard], SaveShard(storage, folder, plan, shard,
                                                   StateAt(plan, shard, step), progress));
  }
  PAWL_ASSIGN_OR_RETURN(const proto::Manifest manifest, MakeManifest(plan, {step}, shards));
  PAWL_ASSIGN_OR_RETURN(const Path path, catalog.Publish(folder, manifest));
  return Checkpoint{path, manifest};
}

Status LoadStep(Storage storage, const Path& checkpoint, const Plan& plan, uint64_t step) {
  for (uint32_t shard = 0; shard < plan.layout.shards(); ++shard) {
    TransferProgress progress;
    PAWL_ASSIGN_OR_RETURN(const ShardState state,
                          LoadShard(storage, checkpoint, plan, shard, progress));
    const testing::AssertionResult same = SameState(state, StateAt(plan, shard, step));
    if (!same) return Status::Failed(fmt::format("shard {} has wrong {}", shard, same.message()));
  }
  return {};
}

testing::AssertionResult IsOk(const Status& status) { return Fails(status, Code::kOk); }

testing::AssertionResult Fails(const Status& status, Code code,
                               std::initializer_list<std::string_view> message_parts) {
  const auto said = [&](std::string_view part) {
    return status.message().find(part) != std::string::npos;
  };
  if (status.code() == code && std::ranges::all_of(message_parts, said)) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure()
         << "code " << static_cast<int>(status.code()) << ": " << status.message();
}

std::string OnRealDisk::Read(const Path& file) { return *RealFileSystem().ReadFile(file); }

void OnRealDisk::Write(const Path& file, std::string_view bytes) {
  CHECK(std::ofstream(file, std::ios::binary) << bytes << std::flush);
}

void OnRealDisk::Flip(const Path& file, uint64_t offset) {
  std::fstream stream(file, std::ios::binary | std::ios::in | std::ios::out);
  const int byte = stream.seekg(offset).get();
  CHECK(stream.seekp(offset).put(static_cast<char>(~byte)).flush());
}

std::vector<Path> OnRealDisk::FilesUnder(const Path& folder) {
  std::vector<Path> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace pawl
