#include "ps/checkpoint/format/reader.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "common/base/bytes.h"
#include "common/base/hash.h"
#include "common/model/layout.h"
#include "common/model/model_spec.h"
#include "ps/checkpoint/format/names.h"
#include "ps/checkpoint/format/resolve.h"

namespace pawl {
namespace {

class DamagedDatabase final : public DatabaseReader {
 public:
  explicit DamagedDatabase(Status damage) : damage_(std::move(damage)) {}

  Status Read(std::string_view /*key*/, std::span<float> /*values*/) override { return damage_; }

 private:
  Status damage_;
};

}  // namespace

Result<CheckpointReader> CheckpointReader::Open(Storage storage, const Path& path) {
  std::optional<CheckpointReader> reader;
  const auto open = [&](const Path& folder) -> Status {
    PAWL_ASSIGN_OR_RETURN(reader, OpenManifest(storage, folder));
    for (int shard = 0; shard < reader->manifest_.shards_size(); ++shard) {
      PAWL_RETURN_IF_ERROR(reader->OpenShard(shard));
    }
    return {};
  };
  PAWL_RETURN_IF_ERROR(WithCheckpoint(storage.files, path, open));
  return *std::move(reader);
}

Result<CheckpointReader> CheckpointReader::OpenManifest(Storage storage, const Path& folder) {
  PAWL_ASSIGN_OR_RETURN(proto::Manifest manifest, ReadManifest(storage.files, folder));
  PAWL_ASSIGN_OR_RETURN(ChunkPlaces places, PlaceChunks(manifest));
  return CheckpointReader(storage.databases, folder, std::move(manifest), std::move(places));
}

CheckpointReader::CheckpointReader(Databases& databases, Path folder, proto::Manifest manifest,
                                   ChunkPlaces places)
    : databases_(&databases),
      folder_(std::move(folder)),
      manifest_(std::move(manifest)),
      places_(std::move(places)),
      shards_(manifest_.shards_size()) {
  for (int tensor = 0; tensor < tensors(); ++tensor) tensors_by_name_[Spec(tensor).name()] = tensor;
}

std::optional<int> CheckpointReader::FindTensor(std::string_view name) const {
  const auto found = tensors_by_name_.find(name);
  if (found == tensors_by_name_.end()) return std::nullopt;
  return found->second;
}

std::string_view CheckpointReader::ArrayName(ArrayId id) const {
  if (id.array == 0) return kWeightsName;
  return manifest_.tensors(id.tensor).slots(id.array - 1);
}

std::optional<ArrayId> CheckpointReader::FindArray(int tensor, std::string_view name) const {
  for (ArrayId id = {tensor, 0}; id.array < Arrays(tensor); ++id.array) {
    if (ArrayName(id) == name) return id;
  }
  return std::nullopt;
}

uint64_t CheckpointReader::ChunkSize(int tensor, uint64_t index) const {
  return pawl::ChunkSize(Spec(tensor), index);
}

uint64_t CheckpointReader::MostUpdates(int tensor) const {
  uint64_t most = 0;
  for (uint64_t index = 0; index < Chunks(tensor); ++index) {
    most = std::max(most, Updates(tensor, index));
  }
  return most;
}

Status CheckpointReader::ReadChunk(ArrayId id, uint64_t index, std::span<float> values) {
  CHECK_LT(index, Chunks(id.tensor));
  CHECK_EQ(values.size(), ChunkSize(id.tensor, index));
  const int shard = ShardOf(id.tensor, index);
  PAWL_RETURN_IF_ERROR(OpenShard(shard));
  const std::string& name = Spec(id.tensor).name();
  const bool apart =
      Spec(id.tensor).form() == proto::TensorSpec::BYTES && manifest_.shards(shard).has_frozen();
  DatabaseReader& database = *(apart ? shards_[shard].back() : shards_[shard].front());
  Status status = database.Read(ChunkKey(name, ArrayName(id), index), values);
  if (status.ok() && Hash(BytesOf(values)) != Saved(id.tensor, index).hashes(id.array)) {
    status = Status::Damaged((folder_ / (apart ? FrozenName(shard) : ShardName(shard))).string() +
                             " is damaged: a checksum does not match");
  }
  if (status.ok()) return status;
  return {status.code(), fmt::format("{} (tensor '{}', {}, chunk {})", status.message(), name,
                                     ArrayName(id), index)};
}

Status CheckpointReader::ReadArray(ArrayId id, std::span<float> values) {
  CHECK_EQ(values.size(), ElementCount(Spec(id.tensor)));
  for (uint64_t index = 0; index < Chunks(id.tensor); ++index) {
    PAWL_RETURN_IF_ERROR(
        ReadChunk(id, index, values.subspan(index * kChunkElements, ChunkSize(id.tensor, index))));
  }
  return {};
}

Status CheckpointReader::ReadStateBlock(uint64_t block, std::span<float> values) {
  CHECK_EQ(values.size(), StateBlocksOf(manifest_).ExtentOf(block).size);
  const auto shard = static_cast<int>(block % manifest_.shards_size());
  PAWL_RETURN_IF_ERROR(OpenShard(shard));
  Status status = shards_[shard].front()->Read(StateKey(block), values);
  if (status.ok() && Hash(BytesOf(values)) != HashOfStateBlock(manifest_, block)) {
    status = Status::Damaged((folder_ / ShardName(shard)).string() +
                             " is damaged: a checksum does not match");
  }
  if (status.ok()) return status;
  return {status.code(), fmt::format("{} (the workers' state, block {})", status.message(), block)};
}

std::optional<int> CheckpointReader::FindTable(std::string_view name) const {
  for (int table = 0; table < manifest_.tables_size(); ++table) {
    if (manifest_.model().tables(table).name() == name) return table;
  }
  return std::nullopt;
}

Result<RecordCursor> CheckpointReader::Records(int store, std::optional<int> only) {
  std::vector<RecordCursor::Layer> layers;
  for (int shard = only.value_or(0); shard < (only ? *only + 1 : manifest_.shards_size());
       ++shard) {
    PAWL_RETURN_IF_ERROR(OpenShard(shard));
    const proto::SavedRows& rows = manifest_.shards(shard).rows();
    for (int i = 0; i < rows.layers_size(); ++i) {
      layers.push_back({shards_[shard][1 + i].get(), &rows.layers(i).stores(store),
                        folder_ / LayerName(shard, rows.layers(i).step()),
                        HorizonOf(rows.stores(store))});
    }
  }
  return RecordCursor(store, RecordWidth(manifest_, store), std::move(layers));
}

Status CheckpointReader::OpenShard(int shard) {
  if (!shards_[shard].empty()) return {};
  std::vector<std::unique_ptr<DatabaseReader>> opened;
  for (const SavedDatabase& database : DatabasesOf(manifest_, shard)) {
    auto reader = databases_->Open(folder_ / database.name, *database.saved);
    if (reader.status().code() == Status::Code::kDamaged && database.name == FrozenName(shard)) {
      reader = {std::make_unique<DamagedDatabase>(reader.status())};
    }
    PAWL_ASSIGN_OR_RETURN(opened.emplace_back(), std::move(reader));
  }
  shards_[shard] = std::move(opened);
  return {};
}

const proto::SavedChunk& CheckpointReader::Saved(int tensor, uint64_t index) const {
  const ChunkPlace& place = places_[tensor][index];
  return manifest_.shards(place.shard).chunks(place.position);
}

}  // namespace pawl
