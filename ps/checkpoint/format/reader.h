#ifndef PAWL_PS_CHECKPOINT_FORMAT_READER_H_
#define PAWL_PS_CHECKPOINT_FORMAT_READER_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "proto/checkpoint.pb.h"
#include "ps/checkpoint/format/manifest.h"
#include "ps/checkpoint/format/row_layers.h"
#include "ps/checkpoint/store/database.h"

namespace pawl {

// One array of a saved tensor.
struct ArrayId {
  int tensor = 0;  // Index in the manifest's model.
  int array = 0;   // 0 is the weights, and 1 + i is slot i.
};

// Reads a checkpoint's tensors and tables, however they were sharded, and checks the hash of all it
// reads. It writes nothing. Threads may read at once from shards that are open.
class CheckpointReader {
 public:
  // `path` is a checkpoint's folder, or a run folder for its newest. It opens every shard, so that
  // reading goes on if a live run prunes the checkpoint.
  static Result<CheckpointReader> Open(Storage storage, const Path& path);
  // Reads only the manifest of the checkpoint in `folder`. Shards open when they are first read.
  static Result<CheckpointReader> OpenManifest(Storage storage, const Path& folder);

  const Path& folder() const { return folder_; }
  const proto::Manifest& manifest() const { return manifest_; }

  int tensors() const { return manifest_.tensors_size(); }
  const proto::TensorSpec& Spec(int tensor) const { return manifest_.model().tensors(tensor); }
  std::optional<int> FindTensor(std::string_view name) const;

  int Arrays(int tensor) const { return 1 + manifest_.tensors(tensor).slots_size(); }
  std::string_view ArrayName(ArrayId id) const;
  std::optional<ArrayId> FindArray(int tensor, std::string_view name) const;

  uint64_t Chunks(int tensor) const { return places_[tensor].size(); }
  uint64_t ChunkSize(int tensor, uint64_t index) const;
  uint64_t Updates(int tensor, uint64_t index) const { return Saved(tensor, index).updates(); }
  // Of any of its chunks.
  uint64_t MostUpdates(int tensor) const;
  const std::string& HashOf(int tensor, uint64_t index) const {
    return Saved(tensor, index).hashes(0);
  }
  int ShardOf(int tensor, uint64_t index) const { return places_[tensor][index].shard; }

  // `values` has ChunkSize floats.
  Status ReadChunk(ArrayId id, uint64_t index, std::span<float> values);
  // `values` has as many floats as the tensor.
  Status ReadArray(ArrayId id, std::span<float> values);

  // `values` is as long as that block of the replicas' state.
  Status ReadStateBlock(uint64_t block, std::span<float> values);

  std::optional<int> FindTable(std::string_view name) const;
  // One shard's records of a store, or all shards'. Those shards stay open while it is in use.
  Result<RecordCursor> Records(int store, std::optional<int> shard = std::nullopt);

  // Checks the shard's files and keeps them open, unless they already are. Damage to its frozen
  // chunks shows only when one is read.
  Status OpenShard(int shard);
  void CloseShard(int shard) { shards_[shard].clear(); }

 private:
  CheckpointReader(Databases& databases, Path folder, proto::Manifest manifest, ChunkPlaces places);

  const proto::SavedChunk& Saved(int tensor, uint64_t index) const;

  Databases* databases_;
  Path folder_;
  proto::Manifest manifest_;
  ChunkPlaces places_;
  std::map<std::string, int, std::less<>> tensors_by_name_;
  std::vector<std::vector<std::unique_ptr<DatabaseReader>>> shards_;  // As in DatabasesOf.
};

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_FORMAT_READER_H_
