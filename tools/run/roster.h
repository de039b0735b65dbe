#ifndef PAWL_TOOLS_RUN_ROSTER_H_
#define PAWL_TOOLS_RUN_ROSTER_H_

#include <fmt/core.h>

#include <cstddef>
#include <string>

#include "proto/job.pb.h"

namespace pawl::run {

// Shard 0, which holds the coordinator.
inline constexpr size_t kCoordinator = 0;

// Numbers the children of `pawl run`: the shards, then the workers.
struct Roster {
  explicit Roster(const proto::ClusterSettings& cluster)
      : shards(cluster.shards()), workers(cluster.workers()) {}

  size_t size() const { return shards + workers; }
  bool IsShard(size_t child) const { return child < shards; }
  // As the coordinator's lines have it.
  std::string Name(size_t child) const {
    return IsShard(child) ? fmt::format("shard {}", child)
                          : fmt::format("worker-{}", child - shards);
  }

  size_t shards;
  size_t workers;
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_RUN_ROSTER_H_
