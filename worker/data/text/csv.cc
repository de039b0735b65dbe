#include "worker/data/text/text_readers.h"

#include <algorithm>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "common/base/strings.h"
#include "worker/data/rows/row_builder.h"
#include "worker/data/text/csv_layout.h"
#include "worker/data/text/csv_record.h"

namespace pawl {
namespace {

class CsvReader final : public SampleReader, private Row {
 public:
  CsvReader(LineReader& lines, const SampleFormat& format, CsvLayout layout)
      : lines_(lines),
        layout_(std::move(layout)),
        named_(layout_.names.size()),
        record_(layout_.delimiter),
        labelled_(format.labelled),
        builder_(format, layout_.columns) {
    while (layout_.has_header && named_ > 0 && layout_.names[named_ - 1].empty()) --named_;
  }

  Result<bool> Append(Batch& batch) override {
    if (!holds_row_) {
      PAWL_ASSIGN_OR_RETURN(holds_row_, FindRow());
      if (!holds_row_) return false;
    }
    // The row waits while the empty ones above it are given.
    holds_row_ = empty_rows_ > 0;
    if (holds_row_) --empty_rows_;
    PAWL_RETURN_IF_ERROR(builder_.Append(*this, batch));
    return true;
  }

  std::span<const std::string> kept() const override { return builder_.kept(); }
  std::vector<std::string> Warnings() const override { return builder_.Warnings(); }
  uint64_t title_lines() const override { return layout_.title_lines; }
  uint64_t empty_rows_skipped() const override { return empty_rows_skipped_; }

 private:
  std::string_view Text(size_t cell) const override {
    return holds_row_ ? std::string_view("") : record_[cell];
  }

  Status Refuse(const Column& column, std::string_view complaint) const override {
    if (column.cell) return Refuse(*column.cell, complaint);
    return lines_.Refuse(first_line_,
                         fmt::format("its folder's {}: {}", Excerpt(column.name), complaint));
  }

  Status Refuse(size_t cell, std::string_view complaint) const {
    const bool named = cell < layout_.names.size() && !layout_.names[cell].empty();
    const std::string name = named ? fmt::format(" ({})", Excerpt(layout_.names[cell])) : "";
    return lines_.Refuse(first_line_, fmt::format("column {}{}: {}", cell + 1, name, complaint));
  }

  // Reads up to the next row that has values. With no label to give, a row of empty cells is a
  // sample too, but not at the end of a table, where spreadsheets leave such rows.
  Result<bool> FindRow() {
    while (true) {
      PAWL_ASSIGN_OR_RETURN(const bool found, ReadRecord());
      if (found && record_.filled() == 0) {
        if (!labelled_ && FitsColumns(record_)) ++empty_rows_;
        continue;
      }
      if (!found || RepeatsHeader()) {
        empty_rows_skipped_ += std::exchange(empty_rows_, 0);
        if (!found) return false;
        PAWL_RETURN_IF_ERROR(CheckNotASample());
        first_width_ = 0;
        continue;
      }
      PAWL_RETURN_IF_ERROR(CheckNotAHeader());
      PAWL_RETURN_IF_ERROR(CheckWidth());
      return true;
    }
  }

  Result<bool> ReadRecord() {
    record_.Clear();
    first_line_ = std::max(lines_.number(), layout_.lines_above) + 1;
    std::optional<size_t> open_cell;  // The first that goes on over a line end.
    bool all_rows = true;
    while (true) {
      PAWL_ASSIGN_OR_RETURN(const bool found, lines_.Next());
      if (!found && lines_.number() <= first_line_) return false;
      if (!found) return Refuse(record_.size(), "the quote is never closed");
      if (lines_.number() < first_line_) continue;
      const Result<bool> complete = record_.AddLine(lines_.line());
      if (!complete.ok()) return Refuse(record_.size(), complete.status().message());
      if (*complete && !open_cell) return true;
      if (!open_cell) open_cell = record_.size();
      all_rows = all_rows && CouldStandAlone(lines_.line());
      if (!*complete) continue;
      if (!all_rows) return true;
      return Refuse(*open_cell,
                    fmt::format("the quote runs to line {}, over lines that each look like a row; "
                                R"(if it is part of the text, quote the cell and write it as "")",
                                lines_.number()));
    }
  }

  // Whether the line would be blank or a sample, if quotes meant nothing.
  bool CouldStandAlone(std::string_view line) const {
    std::string plain(line);
    std::erase(plain, '"');
    CsvRecord row(layout_.delimiter);
    if (!row.AddLine(plain).ok()) return false;
    if (row.filled() == 0 && TrimBlanks(line) == TrimBlanks(plain)) return true;
    if (!FitsColumns(row) || (first_width_ != 0 && row.size() != first_width_)) return false;
    const auto is_number = [&](size_t cell) {
      return IsMissingCell(row[cell]) || ParseNumberOrTruth(row[cell]).ok();
    };
    return std::ranges::all_of(layout_.numeric, is_number) &&
           (!layout_.label || builder_.labels().Accepts(row[*layout_.label]));
  }

  // As in files that were joined with their headers.
  bool RepeatsHeader() const {
    if (record_.size() < named_) return false;
    for (size_t cell = 0; cell < named_; ++cell) {
      if (!SameIgnoringCase(record_[cell], layout_.names[cell])) return false;
    }
    return true;
  }

  // For a row that repeats the header.
  Status CheckNotASample() const {
    if (std::ranges::any_of(layout_.names, IsWord) || !CouldStandAlone(lines_.line())) return {};
    return Refuse(
        0, fmt::format(
               "the columns are named by numbers, so this row could be a header or a sample; {}",
               layout_.has_header
                   ? "if it is a header, remove it, and else name the columns with words"
                   : "if it is a header, remove data.columns, and else use words in data.columns"));
  }

  bool PermutesHeader() const {
    if (record_.size() < named_) return false;
    const auto names = std::span(layout_.names).first(named_);
    const auto is_first = [&](const std::string& name) {
      return SameIgnoringCase(record_[0], name);
    };
    if (std::ranges::none_of(names, is_first) || std::ranges::none_of(names, IsWord)) return false;
    std::multiset<std::string> unseen;
    for (const std::string& name : names) unseen.insert(LowerCase(name));
    for (size_t cell = 0; cell < named_; ++cell) {
      if (unseen.extract(LowerCase(record_[cell])).empty()) return false;
    }
    return true;
  }

  // With no numeric column, nothing else keeps an inexact header from becoming a sample.
  Status CheckNotAHeader() const {
    const bool permuted = PermutesHeader();
    if (!permuted && (layout_.has_header || first_width_ != 0)) return {};
    size_t own_names = 0;
    std::optional<size_t> other;
    for (size_t cell = 0; cell < std::min(named_, record_.size()); ++cell) {
      if (SameIgnoringCase(record_[cell], layout_.names[cell])) {
        own_names += IsWord(layout_.names[cell]) ? 1 : 0;
      } else if (!other) {
        other = cell;
      }
    }
    if (!other || (!permuted && own_names < 2)) return {};
    return Refuse(*other, fmt::format("this looks like a header, but it has '{}' here; {}",
                                      Excerpt(record_[*other]),
                                      permuted ? "columns in another order need a file of their own"
                                               : "make it agree with data.columns, or remove it"));
  }

  // The header may end in a delimiter that the rows lack, or the rows in one that it lacks.
  bool FitsColumns(const CsvRecord& row) const {
    return row.size() >= named_ && row.filled() <= layout_.names.size();
  }

  // Of two rows that differ, one has probably gained or lost a cell, even if both fit.
  Status CheckWidth() {
    constexpr std::string_view kHint = "; a cell with a delimiter in it needs quotes";
    const size_t width = record_.size();
    const size_t columns = layout_.names.size();
    if (!FitsColumns(record_)) {
      return Refuse(
          std::min(width, columns),
          fmt::format("the row has {} cell{}, and {} has {}{}", width, width == 1 ? "" : "s",
                      layout_.has_header ? "the header" : "data.columns", columns,
                      width > columns ? kHint : ""));
    }
    if (first_width_ == 0) {
      first_width_ = width;
      first_width_line_ = first_line_;
    }
    if (width == first_width_) return {};
    return Refuse(std::min(width, first_width_),
                  fmt::format("the row has {} cells, and that on line {} has {}{}", width,
                              first_width_line_, first_width_, kHint));
  }

  LineReader& lines_;
  const CsvLayout layout_;
  size_t named_;  // Columns up to the last that has a name.
  CsvRecord record_;
  const bool labelled_;
  RowBuilder builder_;
  uint64_t first_line_ = 0;  // Of the record.
  size_t first_width_ = 0;   // Of the first row below the latest header, or 0 before it.
  uint64_t first_width_line_ = 0;
  bool holds_row_ = false;   // The record is yet to be given.
  uint64_t empty_rows_ = 0;  // Above the record, and yet to be given.
  uint64_t empty_rows_skipped_ = 0;
};

}  // namespace

Result<std::unique_ptr<SampleReader>> OpenCsv(LineReader& lines, const SampleFormat& format) {
  PAWL_ASSIGN_OR_RETURN(CsvLayout layout, FindCsvLayout(lines, format));
  return std::unique_ptr<SampleReader>(
      std::make_unique<CsvReader>(lines, format, std::move(layout)));
}

}  // namespace pawl
