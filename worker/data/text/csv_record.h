#ifndef PAWL_WORKER_DATA_TEXT_CSV_RECORD_H_
#define PAWL_WORKER_DATA_TEXT_CSV_RECORD_H_

#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"

namespace pawl {

// The cells of one row, without their quotes and the blanks around them. Inside quotes, "" is a
// quote, and a row may go on over several lines.
class CsvRecord {
 public:
  // A space stands for any run of spaces and tabs.
  explicit CsvRecord(std::string_view delimiter) : delimiter_(delimiter) {}

  void Clear();
  // True if the row is complete, and false inside a quote. A failure is about cell size().
  Result<bool> AddLine(std::string_view line);

  size_t size() const { return ends_.size(); }
  std::string_view operator[](size_t cell) const;
  // Up to the last cell that is not empty.
  size_t filled() const;

 private:
  size_t SkipBlanks(std::string_view line, size_t from) const;

  std::string delimiter_;
  bool in_quotes_ = false;
  std::string text_;
  std::vector<size_t> ends_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_TEXT_CSV_RECORD_H_
