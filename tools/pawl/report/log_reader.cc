#include "tools/pawl/report/log_reader.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <sys/mman.h>
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace pawl::report {
namespace {

constexpr size_t kBlockBytes = 1 << 20;
constexpr size_t kLongestLineBytes = 1 << 20;
constexpr double kLatestUnixSeconds = 1e11;
// Beyond a float's range, and so far inside a double's that no sum or product overflows.
constexpr double kLargestNumber = 1e100;

// Takes an object's own keys without building a tree, which would take twice as long.
class RecordFiller final : public nlohmann::json::json_sax_t {
 public:
  explicit RecordFiller(Record& record) : record_(record) {}

  bool null() override { return AddNumber(NAN); }
  bool boolean(bool) override { return true; }
  bool number_integer(int64_t value) override { return AddNumber(value); }
  bool number_unsigned(uint64_t value) override { return AddNumber(value); }
  bool number_float(double value, const std::string&) override {
    return AddNumber(std::clamp(value, -kLargestNumber, kLargestNumber));
  }
  bool string(std::string& value) override {
    if (depth_ == 1) record_.texts.emplace_back(key_, value);
    if (depth_ == 2 && key_ == "workers") record_.workers.push_back(value);
    if (InTable("name")) record_.tables.back().name = value;
    return true;
  }
  bool binary(binary_t&) override { return false; }
  bool key(std::string& name) override {
    (depth_ == 1 ? key_ : inner_key_) = name;
    return true;
  }
  bool start_object(size_t) override {
    if (depth_ == 2 && key_ == "tables") record_.tables.emplace_back();
    return ++depth_ > 0;
  }
  bool end_object() override { return depth_-- > 0; }
  bool start_array(size_t) override { return depth_++ > 0; }
  bool end_array() override { return depth_-- > 0; }
  bool parse_error(size_t, const std::string&, const nlohmann::json::exception&) override {
    return false;
  }

 private:
  bool InTable(std::string_view key) const {
    return depth_ == 3 && key_ == "tables" && inner_key_ == key && !record_.tables.empty();
  }
  bool AddNumber(double value) {
    const double count = value >= 0 ? std::min(value, 0x1p53) : 0;
    if (InTable("rows")) record_.tables.back().rows = static_cast<uint64_t>(count);
    if (InTable("bytes")) record_.tables.back().bytes = static_cast<uint64_t>(count);
    if (depth_ == 1) record_.numbers.emplace_back(key_, value);
    return true;
  }

  Record& record_;
  std::string key_;
  std::string inner_key_;
  int depth_ = 0;
};

}  // namespace

bool Record::Parse(std::string_view line) {
  numbers.clear();
  texts.clear();
  workers.clear();
  tables.clear();
  RecordFiller filler(*this);
  if (!nlohmann::json::sax_parse(line.data(), line.data() + line.size(), &filler)) return false;
  time = Number("time").value_or(NAN);
  return time >= 0 && time < kLatestUnixSeconds && !Text("event").empty();
}

std::optional<double> Record::Number(std::string_view key) const {
  for (const auto& [name, value] : numbers) {
    if (name == key) return value;
  }
  return std::nullopt;
}

std::optional<uint64_t> Record::Count(std::string_view key) const {
  const double value = Number(key).value_or(-1);
  if (value >= 0 && value <= 0x1p53 && value == std::floor(value))
    return static_cast<uint64_t>(value);
  return std::nullopt;
}

std::string_view Record::Text(std::string_view key) const {
  for (const auto& [name, value] : texts) {
    if (name == key) return value;
  }
  return {};
}

Result<LogReader> LogReader::Open(const Path& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat about = {};
  if (!file.valid() || fstat(file.get(), &about) != 0) {
    const int error_number = errno;
    const bool absent = error_number == ENOENT || error_number == ENOTDIR;
    return Status::BadInput(SystemError("cannot read " + path.string(), error_number).message() +
                            (absent ? "; expected the folder of a run that has started" : ""));
  }
  if (!S_ISREG(about.st_mode)) return Status::BadInput(path.string() + " is not a file");
  return LogReader(path, std::move(file), about.st_size);
}

Result<LogReader> LogReader::Of(const Path& name, std::string_view events) {
  Descriptor file(memfd_create("events", MFD_CLOEXEC));
  if (!file.valid() || !file.WriteAll(events)) return SystemError("no room for the events", errno);
  return LogReader(name, std::move(file), std::ssize(events));
}

Status LogReader::ForEachLine(const Visitor& visit) const {
  std::string block(kBlockBytes, '\0');
  std::string line;
  uint64_t number = 1;
  for (off_t offset = 0; offset < size_;) {
    const ssize_t count =
        pread(file_.get(), block.data(), std::min<size_t>(kBlockBytes, size_ - offset), offset);
    if (count < 0) return SystemError("cannot read " + path_.string(), errno);
    if (count == 0) break;  // A writer with a full disk takes its half line back.
    offset += count;
    for (std::string_view rest(block.data(), count);;) {
      const size_t end = rest.find('\n');
      line += rest.substr(0, std::min(end, kLongestLineBytes - line.size()));
      if (end == std::string_view::npos) break;
      if (!line.empty()) visit(number, line);
      ++number;
      line.clear();
      rest.remove_prefix(end + 1);
    }
  }
  if (!line.empty()) visit(number, line);
  return {};
}

}  // namespace pawl::report
