#include "worker/data/rows/row_builder.h"

#include <fmt/ranges.h>

#include <limits>

#include "common/base/strings.h"
#include "worker/data/rows/rounded_ids.h"

namespace pawl {
namespace {

std::string_view TextOf(const Row& row, const Column& column) {
  return column.cell ? row.Text(*column.cell) : column.folder_value;
}

Result<float> ParseWeight(std::string_view cell) {
  if (IsMissingCell(cell)) return Status::BadInput("the weight is missing");
  PAWL_ASSIGN_OR_RETURN(const float weight, ParseNumberOrTruth(cell));
  if (weight >= 0) return weight;
  return Status::BadInput(fmt::format("the weight '{}' is negative", Excerpt(cell)));
}

}  // namespace

RowBuilder::RowBuilder(const SampleFormat& format, std::vector<Column> columns)
    : labelled_(format.labelled),
      has_lists_(!format.data.lists().empty()),
      separator_(format.data.list_separator()),
      labels_(format) {
  int32_t field = 0;
  for (Column& column : columns) {
    const bool has_ids =
        column.role == Column::Role::kCategorical || column.role == Column::Role::kList;
    const CellIds ids(column.name);
    uses_.push_back({std::move(column), ids, ListWatch(separator_), field});
    if (has_ids) ++field;
  }
}

Status RowBuilder::Append(const Row& row, Batch& batch) {
  kept_.clear();
  for (Use& use : uses_) {
    const Status status = AppendCell(row, use, batch);
    if (!status.ok()) return row.Refuse(use.column, status.message());
  }
  batch.starts.push_back(std::ssize(batch.ids));
  if (!labelled_) batch.labels.push_back(0);
  return {};
}

Status RowBuilder::AppendCell(const Row& row, Use& use, Batch& batch) {
  switch (use.column.role) {
    case Column::Role::kNumeric: {
      const std::string_view text = TextOf(row, use.column);
      float& feature = batch.features.emplace_back(std::numeric_limits<float>::quiet_NaN());
      if (IsMissingCell(text)) break;
      PAWL_ASSIGN_OR_RETURN(feature, ParseNumberOrTruth(text));
      break;
    }
    case Column::Role::kCategorical: {
      const std::string_view text = TextOf(row, use.column);
      use.watch.See(text);
      if (LooksRounded(text)) use.rounded = text;
      batch.ids.push_back(use.ids.Of(text));
      batch.values.push_back(1);
      if (has_lists_) batch.fields.push_back(use.field);
      break;
    }
    case Column::Role::kList:
      return AppendList(row, use, batch);
    case Column::Role::kLabel:
      return labels_.Append(TextOf(row, use.column), batch);
    case Column::Role::kWeight: {
      PAWL_ASSIGN_OR_RETURN(batch.weights.emplace_back(), ParseWeight(TextOf(row, use.column)));
      break;
    }
    case Column::Role::kGroup: {
      const std::string_view text = TextOf(row, use.column);
      if (LooksRounded(text)) use.rounded = text;
      batch.groups.push_back(use.ids.Of(text));
      break;
    }
    case Column::Role::kKept:
      Keep(row, use.column);
      break;
  }
  return {};
}

Status RowBuilder::AppendList(const Row& row, Use& use, Batch& batch) {
  items_.clear();
  if (!use.column.cell || !row.Items(*use.column.cell, items_)) {
    const std::string_view text = TextOf(row, use.column);
    for (size_t start = 0; start < text.size();) {
      const size_t end = std::min(text.find(separator_, start), text.size());
      items_.push_back(TrimBlanks(text.substr(start, end - start)));
      start = end + separator_.size();
    }
    if (!items_.empty()) use.watch.SeeList(items_.front(), items_.size());
  }
  std::erase(items_, std::string_view());
  if (batch.ids.size() - batch.starts.back() + items_.size() > kMostListedIds) {
    return Status::BadInput(fmt::format("the sample has over {} ids", kMostListedIds));
  }
  for (const std::string_view item : items_) {
    if (LooksRounded(item)) use.rounded = item;
    batch.ids.push_back(use.ids.Of(item));
    batch.values.push_back(1 / static_cast<float>(items_.size()));
    batch.fields.push_back(use.field);
  }
  return {};
}

void RowBuilder::Keep(const Row& row, const Column& column) {
  items_.clear();
  if (column.cell && row.Items(*column.cell, items_)) {
    kept_.push_back(fmt::format("{}", fmt::join(items_, separator_)));
  } else {
    kept_.emplace_back(TextOf(row, column));
  }
}

std::vector<std::string> RowBuilder::Warnings() const {
  std::vector<std::string> warnings;
  for (const Use& use : uses_) {
    if (auto warning = use.watch.Warning(use.column)) warnings.push_back(*std::move(warning));
    if (use.rounded.empty()) continue;
    warnings.push_back(fmt::format("in the column '{}', {}", Excerpt(use.column.name),
                                   RoundedIdMessage(use.rounded)));
  }
  return warnings;
}

}  // namespace pawl
