#include "worker/data/rows/columns.h"

#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "common/base/strings.h"
#include "common/job/checks.h"
#include "worker/data/rows/cells.h"

namespace pawl {
namespace {

std::string ListNames(std::span<const std::string> names) {
  return Excerpt(fmt::format("{}", fmt::join(names, ", ")));
}

// pandas saves its row numbers under no name in a csv file, and under this one in Parquet.
bool IsRowNumber(std::string_view name) {
  return name.empty() || name.starts_with("__index_level_");
}

}  // namespace

std::string FoldedName(std::string_view name) {
  std::string storage;
  return LowerCase(AsUtf8(TrimBlanks(name), storage));
}

std::vector<Column> WantedColumns(const SampleFormat& format) {
  using enum Column::Role;
  const proto::DataSettings& data = format.data;
  std::vector<Column> columns;
  for (const std::string& name : data.numeric()) columns.push_back({kNumeric, name});
  for (const std::string& name : data.categorical()) columns.push_back({kCategorical, name});
  for (const std::string& name : data.lists()) columns.push_back({kList, name});
  if (format.labelled) {
    columns.push_back({kLabel, data.label()});
    if (data.has_weight()) columns.push_back({kWeight, data.weight()});
    if (data.has_group()) columns.push_back({kGroup, data.group()});
  }
  for (const std::string& name : format.keep) columns.push_back({kKept, name});
  return columns;
}

Status PlaceColumns(std::span<const std::string> names, std::span<const Partition> partitions,
                    std::string_view split, std::span<Column> columns) {
  std::multimap<std::string, size_t> places;
  for (size_t i = 0; i < names.size(); ++i) places.emplace(FoldedName(names[i]), i);
  for (Column& column : columns) {
    const std::string folded = FoldedName(column.name);
    const auto [first, end] = places.equal_range(folded);
    std::vector<size_t> alike;
    std::vector<size_t> equal;
    for (auto place = first; place != end; ++place) {
      alike.push_back(place->second);
      if (names[place->second] == column.name) equal.push_back(place->second);
    }
    const std::vector<size_t>& found = equal.empty() ? alike : equal;
    if (found.size() > 1) {
      return Status::BadInput(fmt::format("column {}: column {} is named '{}' too", found[1] + 1,
                                          found[0] + 1, Excerpt(column.name)));
    }
    if (!found.empty()) {
      column.cell = found[0];
      continue;
    }
    const auto partition = std::ranges::find_if(
        partitions, [&](const Partition& p) { return FoldedName(p.name) == folded; });
    if (partition == partitions.end()) {
      return Status::BadInput(fmt::format("the {} has no column '{}'; {}{}it has: {}",
                                          split.empty() ? "file" : "header", Excerpt(column.name),
                                          split, split.empty() ? "" : ", ", ListNames(names)));
    }
    column.folder_value = TrimBlanks(partition->value);
  }
  return {};
}

bool MatchesColumn(const std::string& pattern, const std::string& name) {
  return fnmatch(std::string(TrimBlanks(pattern)).c_str(), name.c_str(), 0) == 0;
}

bool HasPatterns(const proto::DataSettings& data) {
  return std::ranges::any_of(data.numeric(), MayBePattern) ||
         std::ranges::any_of(data.categorical(), MayBePattern) ||
         std::ranges::any_of(data.lists(), MayBePattern);
}

Result<std::optional<proto::Columns>> ExpandPatterns(const proto::DataSettings& data,
                                                     std::span<const std::string> names) {
  std::vector<std::string> plain;  // As a job would spell them.
  std::set<std::string> present;
  for (const std::string& name : names) {
    std::string storage;
    plain.emplace_back(AsUtf8(TrimBlanks(name), storage));
    present.insert(FoldedName(name));
  }
  const auto is_name = [&](const std::string& entry) {
    return !MayBePattern(entry) || present.contains(FoldedName(entry));
  };
  // A name means the column that is spelled like it, or else those that differ in letter case.
  std::set<std::string> taken;
  const auto take = [&](const std::string& entry) {
    if (const auto same = std::ranges::find(plain, TrimBlanks(entry)); same != plain.end()) {
      taken.insert(*same);
      return;
    }
    const std::string folded = FoldedName(entry);
    for (const std::string& name : plain) {
      if (FoldedName(name) == folded) taken.insert(name);
    }
  };
  take(data.label());
  if (data.has_weight()) take(data.weight());
  proto::Columns columns;
  const std::array keys = {
      std::tuple("numeric", &data.numeric(), columns.mutable_numeric()),
      std::tuple("lists", &data.lists(), columns.mutable_lists()),
      std::tuple("categorical", &data.categorical(), columns.mutable_categorical())};
  for (const auto& [key, entries, resolved] : keys) {
    for (const std::string& entry : *entries) {
      if (is_name(entry)) take(entry);
    }
  }
  bool expanded = false;
  for (const auto& [key, entries, resolved] : keys) {
    for (const std::string& entry : *entries) {
      if (is_name(entry)) {
        *resolved->Add() = entry;
        continue;
      }
      expanded = true;
      const int before = resolved->size();
      bool matched = false;
      for (const std::string& name : plain) {
        if (IsRowNumber(name) || !MatchesColumn(entry, name)) continue;
        matched = true;
        if (taken.insert(name).second) *resolved->Add() = name;
      }
      if (resolved->size() > before) continue;
      return Status::BadInput(fmt::format("'{}' in data.{} matches {}; the file has: {}",
                                          Excerpt(entry), key,
                                          matched ? "only columns that the job uses otherwise"
                                                  : "no column, and letter case counts",
                                          ListNames(names)));
    }
  }
  return expanded ? std::optional(std::move(columns)) : std::nullopt;
}

}  // namespace pawl
