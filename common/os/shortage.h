#ifndef PAWL_COMMON_OS_SHORTAGE_H_
#define PAWL_COMMON_OS_SHORTAGE_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "common/base/status.h"

// What a shard can run out of, and what its user can do about it.
namespace pawl {

enum class Shortage { kMemory, kThreads, kDescriptors };

// "memory"
std::string_view NameOf(Shortage shortage);
// "give it more, or ..."
std::string_view RemedyFor(Shortage shortage);

// Each tries whether this process can have a little more, and keeps nothing.
bool LacksMemory();
bool LacksThreads();
bool LacksDescriptors();

// The same failure, with the remedy if it quotes the system's words for a shortage. RocksDB and
// ZeroMQ pass on nothing but those words.
Status WithRemedy(const Status& failure);

// How many processes this host's kernel has killed for memory, in any cgroup. Nothing if unknown.
std::optional<uint64_t> KillsForMemory();

// A shard's note of its tables has these words. They outlive a shard that the kernel kills.
inline constexpr std::string_view kTableGrowthWords = "its tables have grown to ";

}  // namespace pawl

#endif  // PAWL_COMMON_OS_SHORTAGE_H_
