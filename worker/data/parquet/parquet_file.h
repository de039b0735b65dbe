#ifndef PAWL_WORKER_DATA_PARQUET_PARQUET_FILE_H_
#define PAWL_WORKER_DATA_PARQUET_PARQUET_FILE_H_

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// All that Pawl knows of the plugin that holds Apache Arrow. The plugin knows nothing else of Pawl,
// and so it reports a failure by throwing a std::exception: std::domain_error for a sound file that
// Arrow cannot read.
namespace pawl {

struct ParquetColumn {
  enum class Kind { kValue, kList, kUnreadable };

  std::string name;
  std::string type;  // As Arrow spells it.
  Kind kind = Kind::kValue;
  int float_bits = 0;  // If its values or items are floats: their significant bits.
};

// Some rows of a column, with each value as a csv file would have it. A null is empty.
struct ColumnText {
  std::string_view Value(size_t index) const {
    return std::string_view(text).substr(starts[index], starts[index + 1] - starts[index]);
  }

  std::string text;
  std::vector<size_t> starts = {0};  // Of each value in `text`, and the end of the last.
  // Of a list column: each row's first value, and the end of the last row's.
  std::vector<size_t> lists = {0};
};

class ParquetFile {
 public:
  virtual ~ParquetFile() = default;

  virtual const std::vector<ParquetColumn>& columns() const = 0;
  virtual int64_t rows() const = 0;

  // Once, before Read. The columns ascend, and each is readable.
  virtual void Select(std::span<const size_t> columns) = 0;
  // Replaces `texts`, which has one for each of columns(), with the next rows of the selected ones.
  // Returns how many rows those are, which is 0 only at the end.
  virtual int64_t Read(std::span<ColumnText> texts) = 0;
};

// A file's bytes. `read` fills all that it is given, or throws.
struct ParquetSource {
  uint64_t size = 0;
  std::function<void(uint64_t offset, std::span<char> bytes)> read;
  // Whether a read takes so long that each should be large.
  bool far = false;
};

// The plugin's one symbol. Its name must change whenever anything in this file does.
inline constexpr char kOpenParquetSymbol[] = "PawlOpenParquet3";
// The caller owns the result.
using OpenParquetFunction = ParquetFile*(const ParquetSource& source);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_PARQUET_PARQUET_FILE_H_
