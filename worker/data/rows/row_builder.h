#ifndef PAWL_WORKER_DATA_ROWS_ROW_BUILDER_H_
#define PAWL_WORKER_DATA_ROWS_ROW_BUILDER_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "worker/data/rows/cells.h"
#include "worker/data/rows/columns.h"
#include "worker/data/rows/list_watch.h"

namespace pawl {

// Bounds a sample's size in the cache.
inline constexpr size_t kMostListedIds = 1 << 22;

// The current row of a file. Every format gives its cells as text, so that equal values make equal
// samples.
class Row {
 public:
  virtual ~Row() = default;

  // Without blanks around it. A null is empty.
  virtual std::string_view Text(size_t cell) const = 0;
  // If the file keeps the cell as a list, adds its items' text and returns true.
  virtual bool Items(size_t /*cell*/, std::vector<std::string_view>& /*items*/) const {
    return false;
  }
  // kBadInput, with where the column's value is.
  virtual Status Refuse(const Column& column, std::string_view complaint) const = 0;
};

// Makes samples of rows. Their features are the numeric columns, unscaled. They have an id, whose
// value is 1, for each categorical column, and then the ids of each list, which share a value of 1.
class RowBuilder {
 public:
  // `columns` are the format's WantedColumns, placed.
  RowBuilder(const SampleFormat& format, std::vector<Column> columns);

  Status Append(const Row& row, Batch& batch);

  const LabelParser& labels() const { return labels_; }
  // As SampleReader's.
  std::span<const std::string> kept() const { return kept_; }
  std::vector<std::string> Warnings() const;

 private:
  struct Use {
    Column column;
    CellIds ids;
    ListWatch watch;
    int32_t field = 0;
    std::string rounded = {};  // A cell that LooksRounded.
  };

  Status AppendCell(const Row& row, Use& use, Batch& batch);
  Status AppendList(const Row& row, Use& use, Batch& batch);
  void Keep(const Row& row, const Column& column);

  const bool labelled_;
  const bool has_lists_;
  const std::string separator_;
  LabelParser labels_;
  std::vector<Use> uses_;
  std::vector<std::string_view> items_;
  std::vector<std::string> kept_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_ROWS_ROW_BUILDER_H_
