#ifndef PAWL_PS_TABLES_ROW_SUM_H_
#define PAWL_PS_TABLES_ROW_SUM_H_

#include <cstdint>
#include <vector>

#include "common/base/buffer.h"
#include "common/model/plan.h"
#include "common/os/thread_team.h"
#include "proto/wire.pb.h"

namespace pawl {

// Adds up the row gradients of one attempt, along the tree that GradientSum uses. A slice that
// lacks a row counts as zero.
class RowSum {
 public:
  // `plan` and any `team` outlive it.
  RowSum(const Plan& plan, uint32_t slices, ThreadTeam* team = nullptr)
      : plan_(&plan), team_(team), pushes_(slices), missing_(slices) {}

  // Whether the payload has each table's rows of this shard, by ascending id.
  static bool Fits(const Plan& plan, uint32_t shard, const proto::Push& push,
                   const Buffer& payload);
  // Takes a push that fits, unless it already has that slice.
  void Add(const proto::Push& push, const Buffer& payload);

  bool complete() const { return missing_ == 0; }

  // Once complete. Rows as they are pushed, by ascending id.
  std::span<const float> Total(size_t table) const { return totals_[table].values(); }
  const std::vector<Buffer>& totals() const { return totals_; }
  // Completes it with another's totals, which have no norms. Returns whether they fit the tables.
  bool SetTotals(std::vector<Buffer> totals);
  void DescribeNorms(proto::ShardReport::Ready& ready) const;

 private:
  Buffer SumOf(size_t table, uint64_t first, uint64_t count) const;

  const Plan* plan_;
  ThreadTeam* team_;
  std::vector<std::vector<Buffer>> pushes_;  // By slice, then by table.
  uint32_t missing_;
  std::vector<Buffer> totals_;
  std::vector<proto::ExactSum> squared_norms_;
};

}  // namespace pawl

#endif  // PAWL_PS_TABLES_ROW_SUM_H_
