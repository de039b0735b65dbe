#include "ps/checkpoint/format/names.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

namespace pawl {

std::string StepName(uint64_t step) { return fmt::format("step-{}", step); }

std::optional<uint64_t> ParseStepName(std::string_view name) {
  constexpr std::string_view kPrefix = "step-";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  uint64_t step = 0;
  std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), step);
  if (name != StepName(step)) return std::nullopt;
  return step;
}

std::vector<uint64_t> StepsAmong(const std::vector<std::string>& names) {
  std::vector<uint64_t> steps;
  for (const std::string& name : names) {
    if (const std::optional<uint64_t> step = ParseStepName(name)) steps.push_back(*step);
  }
  std::ranges::sort(steps);
  return steps;
}

std::string ShardName(uint32_t shard) { return fmt::format("shard-{}", shard); }

std::string FrozenName(uint32_t shard) { return fmt::format("shard-{}-frozen", shard); }

std::string LayerName(uint32_t shard, uint64_t step) {
  return fmt::format("shard-{}-rows-{}", shard, step);
}

std::string ChunkKey(std::string_view tensor, std::string_view array, uint64_t index) {
  return fmt::format("{}{}{}{}{:08}", tensor, '\0', array, '\0', index);
}

}  // namespace pawl
