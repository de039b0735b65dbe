#include "tools/pawl/ckpt/table_delta.h"

#include "common/base/strings.h"
#include "common/program/program.h"

namespace pawl {

Result<TableDelta> TableDelta::Between(CheckpointReader& earlier, CheckpointReader& later,
                                       int table) {
  const proto::TableSpec& spec = later.manifest().model().tables(table);
  const std::optional<int> found = earlier.FindTable(spec.name());
  if (!found || earlier.manifest().model().tables(*found).dim() != spec.dim()) {
    return Status::BadInput(fmt::format("--since: {} has no table '{}' with rows of {}",
                                        earlier.folder().string(), Printable(spec.name()),
                                        spec.dim()));
  }
  TableDelta delta(earlier, *found, later, table);
  const auto counter = [](uint64_t& count) {
    return [&count](int64_t /*id*/, std::span<const float> /*row*/) {
      ++count;
      return Status();
    };
  };
  PAWL_RETURN_IF_ERROR(delta.Visit(counter(delta.changed_), counter(delta.removed_)));
  return delta;
}

Status TableDelta::Visit(const RowVisitor& on_changed, const RowVisitor& on_removed) const {
  PAWL_ASSIGN_OR_RETURN(RecordCursor cursor, earlier_->Records(RowsStore(earlier_table_)));
  PAWL_ASSIGN_OR_RETURN(std::span<const float> old, cursor.Next());
  const auto remove_below = [&](std::optional<int64_t> id) -> Status {
    while (!old.empty() && (!id || RecordId(old.data()) < *id)) {
      PAWL_RETURN_IF_ERROR(on_removed(RecordId(old.data()), {}));
      PAWL_ASSIGN_OR_RETURN(old, cursor.Next());
    }
    return StopSignal() == 0 ? Status() : Status::Cancelled("the export was stopped");
  };
  const auto compare = [&](int64_t id, std::span<const float> row) -> Status {
    PAWL_RETURN_IF_ERROR(remove_below(id));
    if (old.empty() || RecordId(old.data()) != id) return on_changed(id, row);
    const bool same = BytesOf(old.subspan(kRecordHeader, row.size())) == BytesOf(row);
    PAWL_ASSIGN_OR_RETURN(old, cursor.Next());
    return same ? Status() : on_changed(id, row);
  };
  PAWL_RETURN_IF_ERROR(VisitRows(*later_, table_, compare));
  return remove_below(std::nullopt);
}

}  // namespace pawl
