#ifndef PAWL_WORKER_DATA_ROWS_COLUMNS_H_
#define PAWL_WORKER_DATA_ROWS_COLUMNS_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "proto/model.pb.h"
#include "worker/data/rows/sample_reader.h"
#include "worker/data/source/partitions.h"

// Which of a file's columns the job's names and patterns mean. Failures are kBadInput, and leave it
// to the caller to name the file.
namespace pawl {

// One use of a column.
struct Column {
  enum class Role { kNumeric, kCategorical, kList, kLabel, kWeight, kGroup, kKept };

  Role role = Role::kNumeric;
  std::string name;            // As the job spells it.
  std::optional<size_t> cell;  // Its place in a row. Absent if a partition folder gives its value.
  std::string folder_value;
};

// Names are the same column if this makes them equal.
std::string FoldedName(std::string_view name);

// What the format reads, in the order of the roles. None has a place yet.
std::vector<Column> WantedColumns(const SampleFormat& format);

// Finds each column among a file's `names`, or else among its partitions. `split` tells in a
// message how the names were found: "split at ','". It is empty for a file that has a schema.
Status PlaceColumns(std::span<const std::string> names, std::span<const Partition> partitions,
                    std::string_view split, std::span<Column> columns);

// Shell-style, and unlike a name, in its letter case.
bool MatchesColumn(const std::string& pattern, const std::string& name);

// Whether any of the job's features could be a pattern.
bool HasPatterns(const proto::DataSettings& data);

// What the job's features stand for among `names`. Nothing if each is a column's name.
Result<std::optional<proto::Columns>> ExpandPatterns(const proto::DataSettings& data,
                                                     std::span<const std::string> names);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_ROWS_COLUMNS_H_
