#include "worker/data/text/csv_record.h"

#include <algorithm>

#include "common/base/strings.h"
#include "worker/data/text/lines.h"

namespace pawl {

void CsvRecord::Clear() {
  in_quotes_ = false;
  text_.clear();
  ends_.clear();
}

size_t CsvRecord::SkipBlanks(std::string_view line, size_t from) const {
  while (from < line.size() &&
         (line[from] == ' ' || (line[from] == '\t' && delimiter_[0] != '\t'))) {
    ++from;
  }
  return from;
}

Result<bool> CsvRecord::AddLine(std::string_view line) {
  const bool spaced = delimiter_ == " ";
  if (in_quotes_) text_ += '\n';
  if (text_.size() > kMaxLineBytes) {
    return Status::BadInput(fmt::format("the quote is not closed within {} bytes", kMaxLineBytes));
  }
  for (size_t at = 0;;) {
    if (!in_quotes_) {
      at = SkipBlanks(line, at);
      if (spaced && at == line.size()) return true;
      in_quotes_ = at < line.size() && line[at] == '"';
      if (in_quotes_) ++at;
    }
    size_t end = 0;  // Of the cell: its delimiter, or the end of the line.
    if (in_quotes_) {
      const size_t quote = line.find('"', at);
      text_ += line.substr(at, quote - at);
      if (quote == line.npos) return false;
      if (line.substr(quote).starts_with("\"\"")) {
        text_ += '"';
        at = quote + 2;
        continue;
      }
      in_quotes_ = false;
      end = SkipBlanks(line, quote + 1);
      if (spaced && end > quote + 1) {
        --end;
      } else if (end < line.size() && !line.substr(end).starts_with(delimiter_)) {
        return Status::BadInput(
            fmt::format(R"('{}' follows the closing quote; inside quotes, write a quote as "")",
                        Excerpt(line.substr(end, 20))));
      }
    } else {
      end = spaced                   ? line.find_first_of(" \t", at)
            : delimiter_.size() == 1 ? line.find(delimiter_[0], at)
                                     : line.find(delimiter_, at);
      end = std::min(end, line.size());
      text_ += line.substr(at, end - at);
    }
    ends_.push_back(text_.size());
    if (end == line.size()) return true;
    at = end + delimiter_.size();
  }
}

std::string_view CsvRecord::operator[](size_t cell) const {
  size_t start = cell == 0 ? 0 : ends_[cell - 1];
  size_t end = ends_[cell];
  const auto blank = [this](size_t at) { return text_[at] == ' ' || text_[at] == '\t'; };
  while (start < end && blank(start)) ++start;
  while (start < end && blank(end - 1)) --end;
  return {text_.data() + start, end - start};
}

size_t CsvRecord::filled() const {
  size_t count = size();
  while (count > 0 && (*this)[count - 1].empty()) --count;
  return count;
}

}  // namespace pawl
