#ifndef PAWL_PS_CHECKPOINT_FORMAT_MANIFEST_H_
#define PAWL_PS_CHECKPOINT_FORMAT_MANIFEST_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/model/snapshot.h"
#include "common/os/file_system.h"
#include "common/run_folder/sealed_file.h"
#include "proto/checkpoint.pb.h"

namespace pawl {

inline constexpr SealedFormat kManifestFormat = {"PAWLCKPT", 2};

// Where a manifest describes a chunk: shards(shard).chunks(position).
struct ChunkPlace {
  int shard = -1;
  int position = 0;
};

// By tensor, then by chunk.
using ChunkPlaces = std::vector<std::vector<ChunkPlace>>;

// One of a checkpoint's databases. It points into the manifest.
struct SavedDatabase {
  std::string name;  // Of its folder.
  const proto::SavedShard* saved = nullptr;
  bool inherited = false;  // From an earlier checkpoint.
};

// The shard's chunks, then its layers of rows, and last its frozen chunks if it has any apart.
std::vector<SavedDatabase> DatabasesOf(const proto::Manifest& manifest, int shard);

// Of the replicas' state. It has no bytes unless the workers have their own update.
StateBlocks StateBlocksOf(const proto::Manifest& manifest);
const std::string& HashOfStateBlock(const proto::Manifest& manifest, uint64_t block);

uint64_t ChunkCount(const proto::TensorSpec& tensor);
// In floats.
uint64_t ChunkSize(const proto::TensorSpec& tensor, uint64_t index);

// kDamaged unless all but the digest is well formed, and each chunk is there exactly once.
Result<ChunkPlaces> PlaceChunks(const proto::Manifest& manifest);

// 32 hex digits. docs/checkpoints.md defines the encoding, which must never change.
std::string ComputeDigest(const proto::Manifest& manifest, const ChunkPlaces& places);

// Takes any bytes. What it returns passes PlaceChunks and has the right digest. kDamaged otherwise,
// or kFailed for a later format.
Result<proto::Manifest> ParseManifest(std::string_view bytes);

// The same from a checkpoint's folder. A missing manifest is damage.
Result<proto::Manifest> ReadManifest(FileSystem& files, const Path& checkpoint);

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_FORMAT_MANIFEST_H_
