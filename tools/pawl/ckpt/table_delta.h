#ifndef PAWL_TOOLS_PAWL_CKPT_TABLE_DELTA_H_
#define PAWL_TOOLS_PAWL_CKPT_TABLE_DELTA_H_

#include "common/base/status.h"
#include "ps/checkpoint/format/reader.h"
#include "ps/checkpoint/tensors/table_weights.h"

namespace pawl {

// What turns one checkpoint's table into another's. It compares the weights, so the two may be of
// different runs.
class TableDelta {
 public:
  // kBadInput if `earlier` lacks that table of `later`. Both outlive it.
  static Result<TableDelta> Between(CheckpointReader& earlier, CheckpointReader& later, int table);

  uint64_t changed() const { return changed_; }
  uint64_t removed() const { return removed_; }
  // By ascending id: the rows that are new or have other weights, and the ids that have no row now.
  Status Visit(const RowVisitor& on_changed, const RowVisitor& on_removed) const;

 private:
  TableDelta(CheckpointReader& earlier, int earlier_table, CheckpointReader& later, int table)
      : earlier_(&earlier), later_(&later), earlier_table_(earlier_table), table_(table) {}

  CheckpointReader* earlier_;
  CheckpointReader* later_;
  int earlier_table_;
  int table_;
  uint64_t changed_ = 0;
  uint64_t removed_ = 0;
};

}  // namespace pawl

#endif  // PAWL_TOOLS_PAWL_CKPT_TABLE_DELTA_H_
