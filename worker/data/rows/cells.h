#ifndef PAWL_WORKER_DATA_ROWS_CELLS_H_
#define PAWL_WORKER_DATA_ROWS_CELLS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "worker/data/rows/sample_reader.h"

// What one value in a file means. Cells come without blanks around them. Failures are
// kBadInput, and leave it to the caller to say where the cell is.
namespace pawl {

// Whether it is empty, or one of the words that exports have for no value.
bool IsMissingCell(std::string_view cell);

// A decimal number within the range of a float.
Result<float> ParseNumberCell(std::string_view cell);

// The same, or true or false, which are 1 and 0.
Result<float> ParseNumberOrTruth(std::string_view cell);

// `text` if it is UTF-8. Otherwise it is taken for Latin-1, and converted in `storage`.
std::string_view AsUtf8(std::string_view text, std::string& storage);

// The ids of one categorical column. Checkpoints depend on them, so they must never change.
class CellIds {
 public:
  explicit CellIds(std::string_view column);

  // "12.0" is "12", as which pandas saves a column of whole numbers once it has an empty cell.
  int64_t Of(std::string_view cell) const;

 private:
  uint64_t seed_;
};

// The labels of one file.
class LabelParser {
 public:
  explicit LabelParser(const SampleFormat& format);

  // Adds the label to `batch`, and in a regression the target.
  Status Append(std::string_view cell, Batch& batch);
  // Whether Append would take it.
  bool Accepts(std::string_view cell) const;

 private:
  struct Positive {
    std::string text;
    std::optional<double> number;
  };

  Result<int32_t> ParseClass(std::string_view cell);
  Result<int32_t> Match(std::string_view cell) const;

  std::vector<Positive> positives_;
  int32_t classes_;
  bool regression_;
  // -1 stands for class 0 only if the one other label is 1.
  bool has_minus_one_ = false;
  std::optional<int32_t> other_than_one_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_ROWS_CELLS_H_
