#ifndef PAWL_PS_COORDINATOR_ROUNDS_ROW_BOUNDS_H_
#define PAWL_PS_COORDINATOR_ROUNDS_ROW_BOUNDS_H_

#include <algorithm>
#include <map>

#include "common/model/plan.h"
#include "common/model/rows.h"
#include "proto/wire.pb.h"
#include "ps/coordinator/members/roster.h"

namespace pawl {

// Settles which rows each table with max_rows loses at a commit, from the censuses of shards that
// are ready. Each lists its oldest ranks, so the oldest of all are among them, and the outcome is
// the same for any number of shards.
inline void AddHorizons(const Plan& plan, const Roster& roster, proto::Commit& commit) {
  for (const TableLimits& limits : plan.table_limits) {
    if (limits.max_rows == 0) continue;
    uint64_t rows = 0;
    std::map<uint64_t, uint64_t> by_rank;
    for (uint32_t shard = 0; shard < roster.shards(); ++shard) {
      const auto& censuses = roster.shard(shard)->report.ready().censuses();
      if (commit.horizons_size() >= censuses.size()) continue;
      const proto::Census& census = censuses[commit.horizons_size()];
      rows += census.rows();
      for (int i = 0; i < std::min(census.ranks_size(), census.counts_size()); ++i)
        by_rank[census.ranks(i)] += census.counts(i);
    }
    uint64_t horizon = 0;
    int taken = 0;
    for (const auto& [rank, count] : by_rank) {
      if (rows <= limits.max_rows || taken++ == kRanksInCensus) break;
      rows -= count;
      horizon = rank + 1;
    }
    commit.add_horizons(horizon);
  }
}

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_ROUNDS_ROW_BOUNDS_H_
