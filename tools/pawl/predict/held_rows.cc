#include "tools/pawl/predict/held_rows.h"

#include <algorithm>

#include "common/program/program.h"
#include "ps/checkpoint/tensors/table_weights.h"

namespace pawl {
namespace {

constexpr uint64_t kBytesOfASmallTable = 32 << 20;
constexpr uint64_t kIndexBytesOfARow = 32;

}  // namespace

HeldRows::HeldRows(CheckpointReader& reader, int table)
    : reader_(reader),
      table_(table),
      dim_(reader.manifest().model().tables(table).dim()),
      small_(TotalsOf(reader.manifest(), RowsStore(table)).records <=
             kBytesOfASmallTable / (kIndexBytesOfARow + dim_ * sizeof(float))) {}

Status HeldRows::Hold(std::span<const Batch> batches) {
  if (whole_) return {};
  places_.clear();
  values_.clear();
  if (!small_) {
    for (const Batch& batch : batches) {
      for (const int64_t id : batch.ids) places_.try_emplace(id, kNoRow);
    }
  }
  PAWL_RETURN_IF_ERROR(
      VisitRows(reader_, table_, [&](int64_t id, std::span<const float> row) -> Status {
        if (StopSignal() != 0) return Status::Cancelled("interrupted");
        if (!small_ && !places_.contains(id)) return {};
        places_[id] = std::ssize(values_);
        values_.insert(values_.end(), row.begin(), row.end());
        return {};
      }));
  whole_ = small_;
  return {};
}

uint64_t HeldRows::LookUp(std::span<const int64_t> ids, std::span<float> rows) const {
  uint64_t unknown = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    const auto place = places_.find(ids[i]);
    if (place == places_.end() || place->second == kNoRow) {
      std::fill_n(&rows[i * dim_], dim_, 0.0f);
      ++unknown;
    } else {
      std::copy_n(&values_[place->second], dim_, &rows[i * dim_]);
    }
  }
  return unknown;
}

}  // namespace pawl
