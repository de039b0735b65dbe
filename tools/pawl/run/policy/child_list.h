#ifndef PAWL_TOOLS_PAWL_RUN_POLICY_CHILD_LIST_H_
#define PAWL_TOOLS_PAWL_RUN_POLICY_CHILD_LIST_H_

#include <fmt/format.h>

#include <cstddef>
#include <optional>
#include <string>

#include "common/base/limits.h"
#include "common/protocol/message.h"
#include "proto/job.pb.h"

namespace pawl::run {

// Shard 0, which holds the coordinator. It is the first child, if it is a child at all.
inline constexpr size_t kCoordinator = 0;

// Numbers the children of `pawl run`: the shards, their twins, and then the workers.
struct ChildList {
  static ChildList WholeRun(const proto::ClusterSettings& cluster) {
    return {.whole = true,
            .shards = size_t{cluster.shards()} * cluster.replicas(),
            .workers = cluster.workers(),
            .run_shards = cluster.shards()};
  }
  static ChildList OneShard(size_t index, size_t replica = 0) {
    return {.first_shard = replica * kMaxShards + index, .shards = 1};
  }
  // `place` tells people where they run, and `token` tells them from all others in the run.
  static ChildList Workers(size_t count, const std::string& place, const std::string& token) {
    return {.workers = count, .name_prefix = "worker-" + place + ".", .name_suffix = "-" + token};
  }

  size_t size() const { return shards + workers; }
  bool IsShard(size_t child) const { return child < shards; }
  size_t ShardIndex(size_t child) const { return (first_shard + child) % run_shards; }
  size_t Replica(size_t child) const { return (first_shard + child) / run_shards; }
  // The child that is the same shard's other replica.
  std::optional<size_t> TwinOf(size_t child) const {
    if (!IsShard(child) || shards != 2 * run_shards) return std::nullopt;
    return (child + run_shards) % shards;
  }
  bool HasCoordinator() const { return shards > 0 && first_shard == 0; }
  bool IsCoordinator(size_t child) const { return child == kCoordinator && HasCoordinator(); }
  // As the coordinator's lines have it.
  std::string Name(size_t child) const {
    return IsShard(child) ? "shard " + ShardLabel(ShardIndex(child), Replica(child))
                          : fmt::format("{}{}{}", name_prefix, child - shards, name_suffix);
  }

  bool whole = false;  // Otherwise this is one host's part.
  size_t first_shard = 0;
  size_t shards = 0;
  size_t workers = 0;
  size_t run_shards = kMaxShards;  // Shards are numbered on from there for replica 1.
  std::string name_prefix = "worker-";
  std::string name_suffix;
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_POLICY_CHILD_LIST_H_
