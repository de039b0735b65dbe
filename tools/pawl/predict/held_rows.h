#ifndef PAWL_TOOLS_PAWL_PREDICT_HELD_ROWS_H_
#define PAWL_TOOLS_PAWL_PREDICT_HELD_ROWS_H_

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <span>
#include <vector>

#include "common/base/status.h"
#include "ps/checkpoint/format/reader.h"
#include "worker/data/samples/samples.h"

namespace pawl {

// The rows of a checkpoint's table that are in memory: all of a small one, and else those in use.
class HeldRows {
 public:
  // `reader` outlives it.
  HeldRows(CheckpointReader& reader, int table);

  // If not, each Hold reads the whole table.
  bool small() const { return small_; }

  // Makes sure of the rows for these batches. kCancelled after a stop signal.
  Status Hold(std::span<const Batch> batches);

  // For ids of those batches, from any number of threads. An id without a row gives zeros, as it
  // does in a run's evaluation. Returns how many have none.
  uint64_t LookUp(std::span<const int64_t> ids, std::span<float> rows) const;

 private:
  static constexpr int64_t kNoRow = -1;

  CheckpointReader& reader_;
  int table_;
  size_t dim_;
  bool small_ = false;
  bool whole_ = false;
  absl::flat_hash_map<int64_t, int64_t> places_;  // By id: where its row starts, or kNoRow.
  std::vector<float> values_;
};

}  // namespace pawl

#endif  // PAWL_TOOLS_PAWL_PREDICT_HELD_ROWS_H_
