#include "worker/data/text/csv_layout.h"

#include <algorithm>
#include <array>
#include <deque>
#include <set>
#include <utility>

#include "common/base/strings.h"
#include "common/job/checks.h"
#include "worker/data/rows/cells.h"
#include "worker/data/text/csv_record.h"
#include "worker/data/text/text_readers.h"

namespace pawl {
namespace {

constexpr size_t kHeaderSearchLines = 100;
constexpr std::array<std::string_view, 5> kDelimiters = {",", "\t", ";", "|", " "};

using Delimiters = std::span<const std::string_view>;

std::string SpellDelimiter(std::string_view delimiter) {
  return fmt::format("'{}'", Excerpt(delimiter));
}

std::string_view GivenDelimiter(const proto::DataSettings& data) {
  return data.delimiter() == "\\t" ? std::string_view("\t") : data.delimiter();
}

class LayoutFinder {
 public:
  LayoutFinder(const LineReader& lines, const std::deque<std::string>& head,
               const SampleFormat& format)
      : lines_(lines),
        head_(head),
        format_(format),
        data_(format.data),
        partitions_(PartitionsOf(lines.name())),
        wanted_(WantedColumns(format)) {
    for (const Column& column : wanted_) folded_.insert(FoldedName(column.name));
    if (!format.labelled) {
      for (const std::string& name : {data_.label(), data_.weight(), data_.group()}) {
        if (!name.empty() && !folded_.contains(FoldedName(name))) unneeded_.push_back(name);
      }
    }
    for (const Partition& partition : partitions_) {
      if (data_.columns().empty() && folded_.size() > 1) folded_.erase(FoldedName(partition.name));
    }
  }

  // The header's names, for a job whose features may be patterns.
  Result<std::vector<std::string>> FindNames(Delimiters delimiters) {
    for (const Column& column : wanted_) {
      if (MayBePattern(column.name) && folded_.contains(FoldedName(column.name))) {
        patterns_.push_back(column.name);
      }
    }
    FindHeader(delimiters);
    if (best_.matches == 0) return NoHeader();
    return best_.names;
  }

  Result<CsvLayout> Find(Delimiters delimiters) {
    const bool found = FindHeader(delimiters);
    if (found && (data_.columns().empty() || HeaderHasAWordOfTheJob())) return WithHeader();
    if (!data_.columns().empty()) return WithoutHeader(delimiters);
    if (best_.matches == 0) return NoHeader();
    return WithHeader();  // It names what is missing.
  }

 private:
  struct Header {
    size_t matches = 0;
    size_t first_line = 0;
    size_t end_line = 0;
    std::string_view delimiter = ",";
    std::vector<std::string> names;
  };

  Status NoHeader() const {
    return lines_.Refuse(
        1, fmt::format("column 1: no header in the first {} lines has '{}' or another of the "
                       "job's columns; if the file has no header, set data.columns",
                       kHeaderSearchLines, Excerpt(wanted_.front().name)));
  }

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

  // A title could have the job's names among its words, so spaces come last.
  bool FindHeader(Delimiters delimiters) {
    const size_t space = std::ranges::find(delimiters, " ") - delimiters.begin();
    return FindHeaderAmong(delimiters.first(space)) || FindHeaderAmong(delimiters.subspan(space));
  }

  bool FindHeaderAmong(Delimiters delimiters) {
    for (size_t line = 0; line < head_.size(); ++line) {
      for (const std::string_view delimiter : delimiters) {
        CsvRecord record(delimiter);
        const std::optional<size_t> end = Split(line, record);
        if (!end) continue;
        std::set<std::string> found;
        for (size_t i = 0; i < record.size(); ++i) {
          std::string name = FoldedName(record[i]);
          if (folded_.contains(name)) found.insert(std::move(name));
          for (const std::string& pattern : patterns_) {
            if (MatchesColumn(pattern, std::string(record[i]))) found.insert(FoldedName(pattern));
          }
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
    CsvLayout layout = {.delimiter = std::string(best_.delimiter),
                        .has_header = true,
                        .lines_above = best_.end_line,
                        .names = best_.names};
    PAWL_RETURN_IF_ERROR(Place(best_.first_line + 1, layout));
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
           (!layout.label || LabelParser(format_).Accepts(record[*layout.label]));
  }

  Result<CsvLayout> WithoutHeader(Delimiters delimiters) const {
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
    // Rows that are short lack the label, or that and the weight, or those and the group.
    auto unneeded = unneeded_.begin();
    if (record.size() < layout.names.size() && Fits(record)) {
      while (record.size() < layout.names.size() && unneeded != unneeded_.end()) {
        const auto name = FindName(layout.names, *unneeded++);
        if (name != layout.names.end()) layout.names.erase(name);
      }
    }
    PAWL_RETURN_IF_ERROR(Place(first + 1, layout));
    // With a spare delimiter, they would lack one more, and the columns after it would move.
    const size_t next = unneeded == unneeded_.end()
                            ? layout.names.size()
                            : FindName(layout.names, *unneeded) - layout.names.begin();
    const auto moves = [&](const Column& column) { return column.cell > next; };
    if (record.size() == layout.names.size() && std::ranges::any_of(layout.columns, moves) &&
        !LastColumnHasValue(layout)) {
      return lines_.Refuse(
          first + 1,
          fmt::format("column {0}: the rows have either a {1} and an empty last cell, or no {1} "
                      "and a spare delimiter; add a header that names their columns",
                      layout.names.size(),
                      *unneeded == data_.label()    ? "label"
                      : *unneeded == data_.weight() ? "weight"
                                                    : "group"));
    }
    return layout;
  }

  static std::vector<std::string>::iterator FindName(std::vector<std::string>& names,
                                                     const std::string& name) {
    const auto exact = std::ranges::find(names, name);
    if (exact != names.end()) return exact;
    return std::ranges::find(names, FoldedName(name), FoldedName);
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

  // Whether it has a cell for each of data.columns, but for those that a prediction does not need.
  bool Fits(const CsvRecord& record) const {
    const size_t columns = data_.columns_size();
    return record.size() + unneeded_.size() >= columns && record.filled() <= columns;
  }

  // The one with which the most rows fit data.columns, or else the one that splits the most.
  Result<std::string_view> ChooseDelimiter(Delimiters delimiters) const {
    struct Votes {
      size_t fitting = 0;
      size_t split = 0;
      std::pair<size_t, size_t> rank() const { return {fitting, split}; }
    };
    std::string_view chosen = delimiters.front();
    Votes most;
    std::string_view rival;  // One with as many votes, if there is any.
    size_t first_fitting = 0;
    for (const std::string_view delimiter : delimiters) {
      // Cells have spaces too, and spaces follow other delimiters.
      if (delimiter == " " && 2 * most.split > head_.size()) continue;
      CsvRecord record(delimiter);
      Votes votes;
      for (size_t line = head_.size(); line-- > 0;) {
        if (!Split(line, record) || record.size() < 2) continue;
        ++votes.split;
        if (!Fits(record)) continue;
        ++votes.fitting;
        first_fitting = line;
      }
      if (delimiter == " " && (votes.fitting <= most.fitting || votes.fitting < votes.split / 2)) {
        continue;
      }
      if (votes.rank() == most.rank() && votes.fitting > 0 && rival.empty()) rival = delimiter;
      if (votes.rank() <= most.rank()) continue;
      chosen = delimiter;
      most = votes;
      rival = {};
    }
    if (rival.empty()) return chosen;
    return lines_.Refuse(
        first_fitting + 1,
        fmt::format("column 1: both {} and {} split the rows as data.columns does; set "
                    "data.delimiter",
                    SpellDelimiter(chosen), SpellDelimiter(rival)));
  }

  Status Place(uint64_t line, CsvLayout& layout) const {
    layout.columns = wanted_;
    const Status placed = PlaceColumns(
        layout.names, partitions_, "split at " + SpellDelimiter(layout.delimiter), layout.columns);
    if (!placed.ok()) return lines_.Refuse(line, placed.message());
    for (const Column& column : layout.columns) {
      if (!column.cell) continue;
      if (column.role == Column::Role::kNumeric) layout.numeric.push_back(*column.cell);
      if (column.role == Column::Role::kCategorical) layout.categorical.push_back(*column.cell);
      if (column.role == Column::Role::kLabel) layout.label = column.cell;
    }
    return {};
  }

  const LineReader& lines_;
  const std::deque<std::string>& head_;
  const SampleFormat& format_;
  const proto::DataSettings& data_;
  const std::vector<Partition> partitions_;
  const std::vector<Column> wanted_;
  std::set<std::string> folded_;  // The names that a header must have.
  std::vector<std::string> patterns_;
  std::vector<std::string> unneeded_;  // Of the label, the weight and the group, in that order.
  Header best_;
};

}  // namespace

bool IsWord(std::string_view name) { return !name.empty() && !ParseNumberCell(name).ok(); }

Result<CsvLayout> FindCsvLayout(LineReader& lines, const SampleFormat& format) {
  PAWL_ASSIGN_OR_RETURN(const auto* head, lines.Head(kHeaderSearchLines));
  if (format.data.has_delimiter()) {
    const std::array given = {GivenDelimiter(format.data)};
    Result<CsvLayout> layout = LayoutFinder(lines, *head, format).Find(given);
    // For a prediction, the setting comes from a checkpoint and the user cannot change it.
    if (layout.ok() || format.labelled) return layout;
  }
  return LayoutFinder(lines, *head, format).Find(kDelimiters);
}

Result<std::vector<std::string>> CsvColumnNames(LineReader& lines, const SampleFormat& format) {
  const proto::DataSettings& data = format.data;
  if (!data.columns().empty()) return std::vector(data.columns().begin(), data.columns().end());
  PAWL_ASSIGN_OR_RETURN(const auto* head, lines.Head(kHeaderSearchLines));
  if (head->empty()) return Status::BadInput(lines.name() + ": it is empty");
  const std::array given = {GivenDelimiter(data)};
  return LayoutFinder(lines, *head, format)
      .FindNames(data.has_delimiter() ? Delimiters(given) : Delimiters(kDelimiters));
}

}  // namespace pawl
