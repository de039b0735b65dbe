#include "worker/data/text/csv_layout.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "common/base/strings.h"
#include "worker/data/text/cells.h"
#include "worker/data/text/csv_record.h"

namespace pawl {
namespace {

constexpr size_t kHeaderSearchLines = 100;
constexpr std::string_view kDelimiters = ",\t;| ";

std::string FoldedName(std::string_view name) {
  std::string storage;
  return LowerCase(AsUtf8(TrimBlanks(name), storage));
}

std::string SpellDelimiter(char delimiter) { return fmt::format("'{}'", Excerpt({&delimiter, 1})); }

class LayoutFinder {
 public:
  LayoutFinder(const LineReader& lines, const std::deque<std::string>& head,
               const TextFormat& format)
      : lines_(lines), head_(head), format_(format), data_(format.data) {
    wanted_.assign(data_.numeric().begin(), data_.numeric().end());
    wanted_.insert(wanted_.end(), data_.categorical().begin(), data_.categorical().end());
    if (format.labelled) wanted_.push_back(data_.label());
    for (const std::string& name : wanted_) folded_.insert(FoldedName(name));
  }

  Result<CsvLayout> Find(std::string_view delimiters) {
    // A title could have the job's names among its words, so spaces come last.
    const size_t space = std::min(delimiters.find(' '), delimiters.size());
    const bool found =
        FindHeader(delimiters.substr(0, space)) || FindHeader(delimiters.substr(space));
    if (found && (data_.columns().empty() || HeaderHasAWordOfTheJob())) return WithHeader();
    if (!data_.columns().empty()) return WithoutHeader(delimiters);
    if (best_.matches == 0) {
      return lines_.Refuse(
          1, fmt::format("column 1: no header in the first {} lines has '{}' or another of the "
                         "job's columns; if the file has no header, set data.columns",
                         kHeaderSearchLines, Excerpt(wanted_.front())));
    }
    return WithHeader();  // It names what is missing.
  }

 private:
  struct Header {
    size_t matches = 0;
    size_t first_line = 0;
    size_t end_line = 0;
    char delimiter = ',';
    std::vector<std::string> names;
  };

  // The line after the row that starts at `line`, if that row is well formed.
  std::optional<size_t> Split(size_t line, CsvRecord& record) const {
    record.Clear();
    while (line < head_.size()) {
      const Result<bool> complete = record.AddLine(head_[line++]);
      if (!complete.ok()) break;
      if (*complete) return line;
    }
    return std::nullopt;
  }

  bool FindHeader(std::string_view delimiters) {
    for (size_t line = 0; line < head_.size(); ++line) {
      for (const char delimiter : delimiters) {
        CsvRecord record(delimiter);
        const std::optional<size_t> end = Split(line, record);
        if (!end) continue;
        std::set<std::string> found;
        for (size_t i = 0; i < record.size(); ++i) {
          std::string name = FoldedName(record[i]);
          if (folded_.contains(name)) found.insert(std::move(name));
        }
        if (found.size() <= best_.matches) continue;
        best_ = {found.size(), line, *end, delimiter, {}};
        for (size_t i = 0; i < record.size(); ++i) best_.names.emplace_back(record[i]);
        if (found.size() == folded_.size()) return true;
      }
    }
    return false;
  }

  bool HeaderHasAWordOfTheJob() const {
    std::set<std::string> words;
    for (const std::string& name : data_.columns()) {
      if (IsWord(name)) words.insert(FoldedName(name));
    }
    return std::ranges::any_of(
        best_.names, [&](const std::string& name) { return words.contains(FoldedName(name)); });
  }

  Result<CsvLayout> WithHeader() const {
    CsvLayout layout = {.delimiter = best_.delimiter,
                        .has_header = true,
                        .lines_above = best_.end_line,
                        .names = best_.names};
    PAWL_RETURN_IF_ERROR(PlaceColumns(best_.first_line + 1, layout));
    CsvRecord record(layout.delimiter);
    for (size_t line = 0; line < best_.first_line; ++line) {
      const bool whole = Split(line, record).has_value();
      if (!whole || record.filled() > 0) ++layout.title_lines;
      if (!whole || !LooksLikeSample(record, layout)) continue;
      return lines_.Refuse(line + 1, fmt::format("column 1: this looks like a sample, and is above "
                                                 "the header on line {}; move one, or remove it",
                                                 best_.first_line + 1));
    }
    return layout;
  }

  bool LooksLikeSample(const CsvRecord& record, const CsvLayout& layout) const {
    if (record.size() != layout.names.size()) return false;
    const auto is_number = [&](size_t cell) { return ParseNumberCell(record[cell]).ok(); };
    const auto has_value = [&](size_t cell) { return !record[cell].empty(); };
    return std::ranges::all_of(layout.numeric, is_number) &&
           std::ranges::all_of(layout.categorical, has_value) &&
           (!layout.label || LabelParser(data_, format_.classes).Parse(record[*layout.label]).ok());
  }

  Result<CsvLayout> WithoutHeader(std::string_view delimiters) const {
    CsvLayout layout = {.names = {data_.columns().begin(), data_.columns().end()}};
    PAWL_ASSIGN_OR_RETURN(layout.delimiter, ChooseDelimiter(delimiters));
    CsvRecord record(layout.delimiter);
    size_t first = 0;  // The first row with values. The reader judges the empty ones above it.
    for (; first < head_.size(); ++first) {
      // The reader says what is wrong with a malformed row.
      if (!Split(first, record)) break;
      if (record.filled() == 0) continue;
      const bool words = record.size() == 1 && !ParseNumberCell(record[0]).ok();
      if (!record[0].starts_with("sep=") && (!words || Fits(record))) break;
      ++layout.title_lines;
      layout.lines_above = first + 1;
    }
    if (first == head_.size()) {
      return lines_.Refuse(1, fmt::format("column 1: split at {}, no row of the first {} has the "
                                          "{} cells of data.columns; is data.delimiter right?",
                                          SpellDelimiter(layout.delimiter), kHeaderSearchLines,
                                          layout.names.size()));
    }
    const auto label = format_.labelled ? layout.names.end() : FindLabel(layout.names);
    const size_t label_cell = label - layout.names.begin();
    const bool full = record.size() == layout.names.size();
    if (label != layout.names.end() && record.size() + 1 == layout.names.size()) {
      layout.names.erase(label);
    }
    PAWL_RETURN_IF_ERROR(PlaceColumns(first + 1, layout));
    const auto moves = [&](size_t cell) { return cell > label_cell; };
    if (full &&
        (std::ranges::any_of(layout.numeric, moves) ||
         std::ranges::any_of(layout.categorical, moves)) &&
        !LastColumnHasValue(layout)) {
      return lines_.Refuse(
          first + 1,
          fmt::format("column {}: the rows have either a label and an empty last cell, or no label "
                      "and a spare delimiter; add a header that names their columns",
                      layout.names.size()));
    }
    return layout;
  }

  std::vector<std::string>::iterator FindLabel(std::vector<std::string>& names) const {
    const auto exact = std::ranges::find(names, data_.label());
    if (exact != names.end()) return exact;
    return std::ranges::find(names, FoldedName(data_.label()), FoldedName);
  }

  bool LastColumnHasValue(const CsvLayout& layout) const {
    CsvRecord record(layout.delimiter);
    for (size_t line = layout.lines_above; line < head_.size();) {
      const std::optional<size_t> end = Split(line, record);
      if (end && record.filled() >= layout.names.size()) return true;
      line = end.value_or(line + 1);
    }
    return false;
  }

  // Whether it has a cell for each of data.columns, among which a prediction needs no label.
  bool Fits(const CsvRecord& record) const {
    const size_t columns = data_.columns_size();
    return record.size() + (format_.labelled ? 0 : 1) >= columns && record.filled() <= columns;
  }

  // The one with which the most rows fit data.columns, or else the one that splits the most.
  Result<char> ChooseDelimiter(std::string_view delimiters) const {
    struct Votes {
      size_t fitting = 0;
      size_t split = 0;
      std::pair<size_t, size_t> rank() const { return {fitting, split}; }
    };
    char chosen = delimiters.front();
    Votes most;
    char rival = 0;  // One with as many votes, if there is any.
    size_t first_fitting = 0;
    for (const char delimiter : delimiters) {
      // Cells have spaces too, and spaces follow other delimiters.
      if (delimiter == ' ' && 2 * most.split > head_.size()) continue;
      CsvRecord record(delimiter);
      Votes votes;
      for (size_t line = head_.size(); line-- > 0;) {
        if (!Split(line, record) || record.size() < 2) continue;
        ++votes.split;
        if (!Fits(record)) continue;
        ++votes.fitting;
        first_fitting = line;
      }
      if (delimiter == ' ' && (votes.fitting <= most.fitting || votes.fitting < votes.split / 2)) {
        continue;
      }
      if (votes.rank() == most.rank() && votes.fitting > 0 && rival == 0) rival = delimiter;
      if (votes.rank() <= most.rank()) continue;
      chosen = delimiter;
      most = votes;
      rival = 0;
    }
    if (rival == 0) return chosen;
    return lines_.Refuse(
        first_fitting + 1,
        fmt::format("column 1: both {} and {} split the rows as data.columns does; set "
                    "data.delimiter",
                    SpellDelimiter(chosen), SpellDelimiter(rival)));
  }

  Status PlaceColumns(uint64_t line, CsvLayout& layout) const {
    std::multimap<std::string, size_t> places;
    for (size_t i = 0; i < layout.names.size(); ++i) places.emplace(FoldedName(layout.names[i]), i);
    for (size_t i = 0; i < wanted_.size(); ++i) {
      const auto [first, end] = places.equal_range(FoldedName(wanted_[i]));
      std::vector<size_t> alike;
      std::vector<size_t> equal;
      for (auto place = first; place != end; ++place) {
        alike.push_back(place->second);
        if (layout.names[place->second] == wanted_[i]) equal.push_back(place->second);
      }
      const std::vector<size_t>& found = equal.empty() ? alike : equal;
      if (found.empty()) {
        return lines_.Refuse(
            line, fmt::format("the header has no column '{}'; split at {}, it has: {}",
                              Excerpt(wanted_[i]), SpellDelimiter(layout.delimiter),
                              Excerpt(fmt::format("{}", fmt::join(layout.names, ", ")))));
      }
      if (found.size() > 1) {
        return lines_.Refuse(line, fmt::format("column {}: column {} is named '{}' too",
                                               found[1] + 1, found[0] + 1, Excerpt(wanted_[i])));
      }
      if (std::cmp_less(i, data_.numeric_size())) {
        layout.numeric.push_back(found[0]);
      } else if (std::cmp_less(i, data_.numeric_size() + data_.categorical_size())) {
        layout.categorical.push_back(found[0]);
      } else {
        layout.label = found[0];
      }
    }
    return {};
  }

  const LineReader& lines_;
  const std::deque<std::string>& head_;
  const TextFormat& format_;
  const proto::DataSettings& data_;
  std::vector<std::string> wanted_;  // The numeric columns, the categorical ones and the label.
  std::set<std::string> folded_;
  Header best_;
};

}  // namespace

bool IsWord(std::string_view name) { return !name.empty() && !ParseNumberCell(name).ok(); }

Result<CsvLayout> FindCsvLayout(LineReader& lines, const TextFormat& format) {
  PAWL_ASSIGN_OR_RETURN(const auto* head, lines.Head(kHeaderSearchLines));
  if (format.data.has_delimiter()) {
    const std::string& given = format.data.delimiter();
    Result<CsvLayout> layout =
        LayoutFinder(lines, *head, format).Find(given == "\\t" ? "\t" : given);
    // For a prediction, the setting comes from a checkpoint and the user cannot change it.
    if (layout.ok() || format.labelled) return layout;
  }
  return LayoutFinder(lines, *head, format).Find(kDelimiters);
}

}  // namespace pawl
