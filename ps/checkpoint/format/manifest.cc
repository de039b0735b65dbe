#include "ps/checkpoint/format/manifest.h"

#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <set>

#include "common/base/bytes.h"
#include "common/base/hash.h"
#include "common/base/limits.h"
#include "common/model/layout.h"
#include "common/model/model_spec.h"
#include "common/model/plan.h"
#include "ps/checkpoint/format/names.h"
#include "ps/checkpoint/format/row_layers.h"

namespace pawl {
namespace {

// Safe in a path, in a key and on a terminal.
bool IsPlainName(std::string_view name) {
  const auto plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '-' || c == '.';
  };
  return !name.empty() && name.size() <= 64 && name[0] != '.' && std::ranges::all_of(name, plain);
}

bool IsHash(const std::string& bytes) { return bytes.size() == kHashBytes; }

bool HasPlainSlots(const proto::SavedTensor& saved) {
  std::set<std::string_view> arrays = {kWeightsName};
  return std::ranges::all_of(saved.slots(), [&](const std::string& slot) {
    return arrays.size() <= kMaxSlots && IsPlainName(slot) && arrays.insert(slot).second;
  });
}

Status CheckSavedTensors(const proto::Manifest& manifest) {
  if (const Status model = CheckModel(manifest.model()); !model.ok()) {
    return Status::Damaged(model.message());
  }
  if (manifest.tensors_size() != manifest.model().tensors_size()) {
    return Status::Damaged(fmt::format("{} tensors are saved, and the model has {}",
                                       manifest.tensors_size(), manifest.model().tensors_size()));
  }
  for (int i = 0; i < manifest.tensors_size(); ++i) {
    const bool floats = manifest.model().tensors(i).form() == proto::TensorSpec::FLOATS;
    if (HasPlainSlots(manifest.tensors(i)) && (floats || manifest.tensors(i).slots().empty()))
      continue;
    return Status::Damaged(
        fmt::format("the slots of tensor '{}' are malformed", manifest.model().tensors(i).name()));
  }
  if (manifest.tables_size() != manifest.model().tables_size() ||
      !std::ranges::all_of(manifest.tables(), HasPlainSlots)) {
    return Status::Damaged("the list of tables is malformed");
  }
  return CheckSavedRows(manifest);
}

// Protobuf keeps an enum's unknown number among the unknown fields, and reads it as the default:
// a later release's optimizer would pass for SGD.
Status CheckChoicesAreKnown(const google::protobuf::Message& message) {
  using google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  const google::protobuf::UnknownFieldSet& unknown = reflection.GetUnknownFields(message);
  for (int i = 0; i < unknown.field_count(); ++i) {
    const FieldDescriptor* field =
        message.GetDescriptor()->FindFieldByNumber(unknown.field(i).number());
    if (field == nullptr || field->enum_type() == nullptr) continue;
    return Status::Failed(fmt::format("its {} is one that this Pawl lacks; use a later Pawl",
                                      std::string(field->full_name())));
  }
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    // Shards are most of a manifest, and have no enum.
    if (field->message_type() == nullptr ||
        field->message_type() == proto::SavedShard::descriptor()) {
      continue;
    }
    const bool many = field->is_repeated();
    for (int i = 0; i < (many ? reflection.FieldSize(message, field) : 1); ++i) {
      PAWL_RETURN_IF_ERROR(
          CheckChoicesAreKnown(many ? reflection.GetRepeatedMessage(message, field, i)
                                    : reflection.GetMessage(message, field)));
    }
  }
  return {};
}

// Each step has finished one batch.
Status CheckPosition(const proto::Manifest& manifest) {
  if (manifest.job().train().mode() != proto::TrainSettings::ASYNC) return {};
  const auto& unfinished = manifest.position().unfinished();
  const uint64_t next = manifest.position().next();
  if (std::ranges::adjacent_find(unfinished, std::greater_equal()) == unfinished.end() &&
      (unfinished.empty() || *unfinished.rbegin() < next) &&
      next - unfinished.size() == manifest.step()) {
    return {};
  }
  return Status::Damaged("its unfinished batches do not fit its step");
}

Status CheckSavedState(const proto::Manifest& manifest) {
  const StateBlocks blocks = StateBlocksOf(manifest);
  bool whole =
      blocks.bytes <= kMaxStateBytes && (blocks.bytes > 0) == manifest.model().replicated();
  for (int shard = 0; whole && shard < manifest.shards_size(); ++shard) {
    const proto::SavedShard& saved = manifest.shards(shard);
    whole = saved.state_bytes() == blocks.bytes &&
            std::ranges::all_of(saved.state_hashes(), IsHash) &&
            static_cast<uint64_t>(saved.state_hashes_size()) == blocks.CountOf(shard);
  }
  return whole ? Status() : Status::Damaged("the list of the state's blocks is malformed");
}

Status CheckSavedFiles(const proto::Manifest& manifest) {
  uint64_t bytes = 0;
  for (int shard = 0; shard < manifest.shards_size(); ++shard) {
    for (const SavedDatabase& database : DatabasesOf(manifest, shard)) {
      std::set<std::string_view> names;
      for (const proto::SavedFile& file : database.saved->files()) {
        if (!IsPlainName(file.name()) || !names.insert(file.name()).second ||
            !IsHash(file.hash()) || (file.has_tail_hash() && !IsHash(file.tail_hash())) ||
            __builtin_add_overflow(bytes, file.bytes(), &bytes)) {
          return Status::Damaged(fmt::format("the list of shard {}'s files is malformed", shard));
        }
      }
    }
  }
  return {};
}

}  // namespace

std::vector<SavedDatabase> DatabasesOf(const proto::Manifest& manifest, int shard) {
  std::vector<SavedDatabase> databases = {{ShardName(shard), &manifest.shards(shard)}};
  for (const proto::SavedLayer& layer : manifest.shards(shard).rows().layers()) {
    databases.push_back(
        {LayerName(shard, layer.step()), &layer.database(), layer.step() != manifest.step()});
  }
  if (const proto::SavedShard& saved = manifest.shards(shard); saved.has_frozen()) {
    databases.push_back({FrozenName(shard), &saved.frozen(), saved.frozen_inherited()});
  }
  return databases;
}

StateBlocks StateBlocksOf(const proto::Manifest& manifest) {
  if (manifest.shards().empty()) return {};
  return {manifest.shards(0).state_bytes(), static_cast<uint32_t>(manifest.shards_size())};
}

const std::string& HashOfStateBlock(const proto::Manifest& manifest, uint64_t block) {
  return manifest.shards(static_cast<int>(block % manifest.shards_size()))
      .state_hashes(static_cast<int>(block / manifest.shards_size()));
}

uint64_t ChunkCount(const proto::TensorSpec& tensor) {
  return (ElementCount(tensor) + kChunkElements - 1) / kChunkElements;
}

uint64_t ChunkSize(const proto::TensorSpec& tensor, uint64_t index) {
  return std::min(kChunkElements, ElementCount(tensor) - index * kChunkElements);
}

Result<ChunkPlaces> PlaceChunks(const proto::Manifest& manifest) {
  PAWL_RETURN_IF_ERROR(CheckSavedTensors(manifest));
  PAWL_RETURN_IF_ERROR(CheckSavedFiles(manifest));
  PAWL_RETURN_IF_ERROR(CheckSavedState(manifest));
  PAWL_RETURN_IF_ERROR(CheckPosition(manifest));
  // A job that does not set it takes this value over unchecked.
  const proto::TrainSettings& train = manifest.job().train();
  if (train.has_slices() && (train.slices() == 0 || train.slices() > kMaxWorkers)) {
    return Status::Damaged(fmt::format("train.slices is {}", train.slices()));
  }

  // Counting first keeps a short manifest from asking for a large index.
  uint64_t needed = 0;
  uint64_t saved = 0;
  for (const proto::TensorSpec& tensor : manifest.model().tensors()) needed += ChunkCount(tensor);
  for (const proto::SavedShard& shard : manifest.shards()) saved += shard.chunks_size();
  if (saved != needed) {
    return Status::Damaged(fmt::format("{} chunks are saved, and the model has {}", saved, needed));
  }

  ChunkPlaces places;
  for (const proto::TensorSpec& tensor : manifest.model().tensors()) {
    places.emplace_back(ChunkCount(tensor));
  }
  for (int shard = 0; shard < manifest.shards_size(); ++shard) {
    for (int position = 0; position < manifest.shards(shard).chunks_size(); ++position) {
      const proto::SavedChunk& chunk = manifest.shards(shard).chunks(position);
      const auto fault = [&](std::string_view what) {
        return Status::Damaged(fmt::format("chunk {} of tensor {} on shard {} {}", chunk.index(),
                                           chunk.tensor(), shard, what));
      };
      if (chunk.tensor() >= places.size() || chunk.index() >= places[chunk.tensor()].size()) {
        return fault("is not in the model");
      }
      if (chunk.hashes_size() != 1 + manifest.tensors(chunk.tensor()).slots_size() ||
          !std::ranges::all_of(chunk.hashes(), IsHash)) {
        return fault("has malformed hashes");
      }
      ChunkPlace& place = places[chunk.tensor()][chunk.index()];
      if (place.shard >= 0) return fault("is saved twice");
      place = {shard, position};
    }
  }
  return places;
}

std::string ComputeDigest(const proto::Manifest& manifest, const ChunkPlaces& places) {
  std::string bytes;
  const auto number = [&](uint64_t value) { AppendNumber(value, bytes); };
  const auto text = [&](const std::string& value) {
    number(value.size());
    bytes += value;
  };
  number(manifest.step());
  number(manifest.tensors_size());
  for (int i = 0; i < manifest.tensors_size(); ++i) {
    const proto::TensorSpec& tensor = manifest.model().tensors(i);
    text(tensor.name());
    number(tensor.shape_size());
    for (const uint64_t extent : tensor.shape()) number(extent);
    // F32 has the same chunks in either form, and keeps the digest that format 1 gave it.
    if (IsLocal(tensor) || (!IsExact(tensor) && DtypeOf(tensor) != kF32)) text(tensor.dtype());
    bytes += tensor.hash();
    number(manifest.tensors(i).slots_size());
    for (const std::string& slot : manifest.tensors(i).slots()) text(slot);
    for (const ChunkPlace& place : places[i]) {
      const proto::SavedChunk& chunk = manifest.shards(place.shard).chunks(place.position);
      number(chunk.updates());
      for (const std::string& hash : chunk.hashes()) bytes += hash;
    }
  }
  for (int i = 0; i < manifest.tables_size(); ++i) {
    text(manifest.model().tables(i).name());
    number(manifest.model().tables(i).dim());
    number(manifest.tables(i).slots_size());
    for (const std::string& slot : manifest.tables(i).slots()) text(slot);
    for (const int store : {RowsStore(i), CountsStore(i)}) {
      const StoreTotals totals = TotalsOf(manifest, store);
      for (const uint64_t part : {totals.records, totals.hashes.low, totals.hashes.high})
        number(part);
    }
  }
  if (const StateBlocks blocks = StateBlocksOf(manifest); blocks.bytes > 0) {
    number(blocks.bytes);
    for (uint64_t block = 0; block < blocks.count(); ++block)
      bytes += HashOfStateBlock(manifest, block);
  }
  return ToHex(Hash(bytes));
}

Result<proto::Manifest> ParseManifest(std::string_view bytes) {
  proto::Manifest manifest;
  PAWL_RETURN_IF_ERROR(Unseal(kManifestFormat, bytes, manifest));
  PAWL_RETURN_IF_ERROR(CheckChoicesAreKnown(manifest));
  PAWL_ASSIGN_OR_RETURN(const ChunkPlaces places, PlaceChunks(manifest));
  if (manifest.digest() != ComputeDigest(manifest, places)) {
    return Status::Damaged("its digest is not that of its chunks");
  }
  return manifest;
}

Result<proto::Manifest> ReadManifest(FileSystem& files, const Path& checkpoint) {
  const Path path = checkpoint / kManifestName;
  const Result<std::string> bytes = files.ReadFile(path);
  if (bytes.status().code() == Status::Code::kNotFound) {
    return Status::Damaged(path.string() + " is missing");
  }
  if (!bytes.ok()) return bytes.status();
  Result<proto::Manifest> manifest = ParseManifest(*bytes);
  if (manifest.ok()) return manifest;
  const bool damaged = manifest.status().code() == Status::Code::kDamaged;
  return manifest.status().Within(path.string() + (damaged ? " is damaged" : ""));
}

}  // namespace pawl
