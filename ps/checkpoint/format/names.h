#ifndef PAWL_PS_CHECKPOINT_FORMAT_NAMES_H_
#define PAWL_PS_CHECKPOINT_FORMAT_NAMES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/run_folder/run_files.h"

// The names of a checkpoint's folders, files and keys. They are part of the format.
namespace pawl {

inline constexpr std::string_view kManifestName = "manifest";
// Of a folder in checkpoints/ that the shards are writing into.
inline constexpr std::string_view kSavingPrefix = "saving-";
inline constexpr std::string_view kWeightsName = "weights";

std::string StepName(uint64_t step);
// The inverse of StepName, and of nothing else.
std::optional<uint64_t> ParseStepName(std::string_view name);
// The steps among a folder's names, ascending.
std::vector<uint64_t> StepsAmong(const std::vector<std::string>& names);

std::string ShardName(uint32_t shard);
std::string FrozenName(uint32_t shard);
// Of the layer of rows that the shard first wrote at that step.
std::string LayerName(uint32_t shard, uint64_t step);

// `array` is kWeightsName or the name of a slot.
std::string ChunkKey(std::string_view tensor, std::string_view array, uint64_t index);
// Of a block of the replicas' state. No tensor has an empty name.
inline std::string StateKey(uint64_t block) { return ChunkKey("", "state", block); }

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_FORMAT_NAMES_H_
