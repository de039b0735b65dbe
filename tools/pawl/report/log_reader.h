#ifndef PAWL_TOOLS_PAWL_REPORT_LOG_READER_H_
#define PAWL_TOOLS_PAWL_REPORT_LOG_READER_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "common/os/descriptor.h"
#include "common/os/file_system.h"

namespace pawl::report {

using Numbers = std::vector<std::pair<std::string, double>>;

struct SizedTable {
  std::string name;
  uint64_t rows = 0;
  uint64_t bytes = 0;
};

// One line of events.jsonl.
struct Record {
  // False unless the line is a JSON object with a `time` and an `event`.
  bool Parse(std::string_view line);

  std::optional<double> Number(std::string_view key) const;
  // Nothing unless it is a whole number from 0 to 2^53.
  std::optional<uint64_t> Count(std::string_view key) const;
  // Empty if there is none.
  std::string_view Text(std::string_view key) const;

  double time = 0;
  Numbers numbers;  // null is NaN.
  std::vector<std::pair<std::string, std::string>> texts;
  std::vector<std::string> workers;
  std::vector<SizedTable> tables;
};

// Reads a log as far as it went when it was opened, so each pass over a live one sees the same.
class LogReader {
 public:
  using Visitor = std::function<void(uint64_t number, std::string_view line)>;

  static Result<LogReader> Open(const Path& path);
  // `name` is for messages.
  static Result<LogReader> Of(const Path& name, std::string_view events);

  // Leaves out empty lines, and cuts short those that are too long to be events.
  Status ForEachLine(const Visitor& visit) const;

 private:
  LogReader(Path path, Descriptor file, off_t size)
      : path_(std::move(path)), file_(std::move(file)), size_(size) {}

  Path path_;
  Descriptor file_;
  off_t size_;
};

}  // namespace pawl::report

#endif  // PAWL_TOOLS_PAWL_REPORT_LOG_READER_H_
