#include "worker/data/source/lake_tables.h"

#include <algorithm>
#include <optional>
#include <set>

#include "common/base/strings.h"

namespace pawl {
namespace {

std::optional<std::string_view> KindOfTable(Folders& place, const Path& folder) {
  if (place.IsFolder(folder / "_delta_log")) return "a Delta Lake";
  if (place.IsFolder(folder / ".hoodie")) return "a Hudi";
  if (!place.IsFolder(folder / "metadata")) return std::nullopt;
  const Result<std::vector<std::string>> names = place.List(folder / "metadata");
  const auto is_snapshot = [](const std::string& name) {
    return name.ends_with(".metadata.json") || name.ends_with(".metadata.json.gz");
  };
  if (names.ok() && std::ranges::any_of(*names, is_snapshot)) return "an Iceberg";
  return std::nullopt;
}

}  // namespace

Status RefuseLakeTables(Folders& place, std::span<const Path> files) {
  std::set<Path> parents;
  for (const Path& file : files) {
    const Path extension = file.extension();
    if (extension == ".parquet" || extension == ".orc" || extension == ".avro") {
      parents.insert(file.has_parent_path() ? file.parent_path() : ".");
    }
  }
  std::set<Path> seen;
  for (const Path& parent : parents) {
    // The search may have begun inside the table, at a partition.
    for (Path folder = place.Canonical(parent);
         folder.has_relative_path() && seen.insert(folder).second; folder = folder.parent_path()) {
      if (const auto kind = KindOfTable(place, folder)) {
        return Status::BadInput(fmt::format(
            "{} is {} table, which keeps deleted and superseded files beside its current ones; "
            "export it to a folder of plain Parquet files, or list its current files by name",
            Printable(folder.native()), *kind));
      }
    }
  }
  // The folders above the data may be closed to this user.
  return place.status().code() == Status::Code::kBadInput ? Status() : place.status();
}

}  // namespace pawl
