#include <algorithm>
#include <cmath>

#include "common/model/rows.h"
#include "tools/pawl/ckpt/subcommands.h"
#include "tools/pawl/command/terminal.h"

namespace pawl::ckpt {
namespace {

// Empty if the stores are equal. `dim` is how many of a record's values are weights.
Result<std::string> DiffStores(RecordCursor first, RecordCursor second, size_t dim) {
  uint64_t only_first = 0;
  uint64_t only_second = 0;
  uint64_t differing = 0;
  double largest = 0;
  PAWL_ASSIGN_OR_RETURN(std::span<const float> a, first.Next());
  PAWL_ASSIGN_OR_RETURN(std::span<const float> b, second.Next());
  while (!a.empty() || !b.empty()) {
    const bool take_a = !a.empty() && (b.empty() || RecordId(a.data()) <= RecordId(b.data()));
    const bool take_b = !b.empty() && (a.empty() || RecordId(b.data()) <= RecordId(a.data()));
    if (take_a != take_b) {
      ++(take_a ? only_first : only_second);
    } else if (!std::ranges::equal(std::as_bytes(a), std::as_bytes(b))) {
      ++differing;
      for (size_t i = kRecordHeader; i < kRecordHeader + dim; ++i) {
        largest = std::max(largest, std::abs(static_cast<double>(a[i]) - b[i]));
      }
    }
    if (take_a) {
      PAWL_ASSIGN_OR_RETURN(a, first.Next());
    }
    if (take_b) {
      PAWL_ASSIGN_OR_RETURN(b, second.Next());
    }
  }
  if (only_first + only_second + differing == 0) return std::string();
  return fmt::format("{} only in the first, {} only in the second, {} differ{}", only_first,
                     only_second, differing,
                     dim > 0 ? fmt::format(", in a weight by at most {:.6g}", largest) : "");
}

}  // namespace

Status DiffTables(CheckpointReader& first, CheckpointReader& second, std::string& output) {
  const auto& tables = first.manifest().model().tables();
  for (int a = 0; a < tables.size(); ++a) {
    const std::string name = Printable(tables[a].name());
    const std::optional<int> b = second.FindTable(tables[a].name());
    if (!b) {
      output += name + ": only in the first\n";
    } else if (const uint32_t dim = second.manifest().model().tables(*b).dim();
               dim != tables[a].dim()) {
      output += fmt::format("{}: rows of {} and of {}\n", name, tables[a].dim(), dim);
    } else {
      for (const auto store_of : {RowsStore, CountsStore}) {
        const bool rows = store_of(0) == RowsStore(0);
        PAWL_ASSIGN_OR_RETURN(RecordCursor in_first, first.Records(store_of(a)));
        PAWL_ASSIGN_OR_RETURN(RecordCursor in_second, second.Records(store_of(*b)));
        PAWL_ASSIGN_OR_RETURN(
            const std::string difference,
            DiffStores(std::move(in_first), std::move(in_second), rows ? dim : 0));
        if (difference.empty()) continue;
        output += fmt::format("{}: {}: {}\n", name, rows ? "rows" : "counts", difference);
      }
    }
  }
  for (const proto::TableSpec& table : second.manifest().model().tables()) {
    if (!first.FindTable(table.name()))
      output += Printable(table.name()) + ": only in the second\n";
  }
  return {};
}

}  // namespace pawl::ckpt
