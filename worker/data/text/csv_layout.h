#ifndef PAWL_WORKER_DATA_TEXT_CSV_LAYOUT_H_
#define PAWL_WORKER_DATA_TEXT_CSV_LAYOUT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "worker/data/rows/columns.h"
#include "worker/data/text/lines.h"

namespace pawl {

// Where a csv file's table starts, and where in a row the job's columns are.
struct CsvLayout {
  std::string delimiter = ",";
  bool has_header = false;
  uint64_t lines_above = 0;  // Above the first row of values, the header included.
  uint64_t title_lines = 0;  // Those of them that are neither blank nor the header.
  std::vector<std::string> names;
  std::vector<Column> columns;
  // The cells of three roles, by which a sample is told from other text.
  std::vector<size_t> numeric;
  std::vector<size_t> categorical;
  std::optional<size_t> label;  // Absent unless labels are read.
};

// Columns may be named 0, 1, 2, and a row with such values is no sign of a header.
bool IsWord(std::string_view name);

// The header is the first row that has every column that the job names, under any delimiter.
// Without one, data.columns names the columns. It takes no line from `lines`.
Result<CsvLayout> FindCsvLayout(LineReader& lines, const SampleFormat& format);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_TEXT_CSV_LAYOUT_H_
