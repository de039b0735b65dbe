#include "ps/checkpoint/tensors/table_weights.h"

#include <algorithm>

#include "common/model/model_spec.h"
#include "common/model/rows.h"
#include "ps/checkpoint/tensors/tensor_bytes.h"

namespace pawl {
namespace {

Status LacksTable(const Path& source, const proto::TableSpec& table) {
  return Status::BadInput(
      fmt::format("{} has no table '{}' with rows of {}; model.init_exclude can skip it",
                  source.string(), table.name(), table.dim()));
}

Status ReadExportedTable(Storage storage, const Path& source, const proto::TableSpec& table,
                         const RowVisitor& visit) {
  PAWL_ASSIGN_OR_RETURN(const auto file, storage.databases.OpenFile(source));
  PAWL_ASSIGN_OR_RETURN(const std::vector<SafeTensor> tensors, ReadSafetensorsHeader(*file));
  const auto find = [&](const std::string& name) {
    return std::ranges::find(tensors, name, [](const SafeTensor& one) { return one.spec.name(); });
  };
  const auto keys = find(KeysName(table));
  const auto values = find(ValuesName(table));
  if (keys == tensors.end() || values == tensors.end() || keys->dtype != "I64" ||
      keys->spec.shape_size() != 1 ||
      !std::ranges::equal(values->spec.shape(),
                          std::array<uint64_t, 2>{keys->spec.shape(0), table.dim()})) {
    return LacksTable(source, table);
  }
  const uint64_t rows_at_once = std::max<uint64_t>(1, kParcelElements / table.dim());
  const TensorBytes floats = TensorBytes::Of(*file, *values).As(std::string(kF32));
  std::vector<int64_t> ids;
  std::vector<float> rows;
  for (uint64_t first = 0; first < keys->spec.shape(0); first += ids.size()) {
    ids.resize(std::min(rows_at_once, keys->spec.shape(0) - first));
    rows.resize(ids.size() * table.dim());
    PAWL_RETURN_IF_ERROR(
        file->Read(keys->offset + first * sizeof(int64_t),
                   {reinterpret_cast<char*>(ids.data()), ids.size() * sizeof(int64_t)}));
    PAWL_RETURN_IF_ERROR(
        floats.read(first * table.dim() * sizeof(float), std::as_writable_bytes(std::span(rows))));
    for (size_t i = 0; i < ids.size(); ++i) {
      PAWL_RETURN_IF_ERROR(visit(ids[i], std::span(rows).subspan(i * table.dim(), table.dim())));
    }
  }
  return {};
}

}  // namespace

Status VisitRows(CheckpointReader& reader, int table, const RowVisitor& visit) {
  const size_t dim = reader.manifest().model().tables(table).dim();
  PAWL_ASSIGN_OR_RETURN(RecordCursor cursor, reader.Records(RowsStore(table)));
  for (uint64_t rows = 0;; ++rows) {
    PAWL_ASSIGN_OR_RETURN(const std::span<const float> record, cursor.Next());
    if (record.empty() && rows == TotalsOf(reader.manifest(), RowsStore(table)).records) return {};
    if (record.empty()) return Status::Damaged(reader.folder().string() + " miscounts its rows");
    PAWL_RETURN_IF_ERROR(visit(RecordId(record.data()), record.subspan(kRecordHeader, dim)));
  }
}

Status ReadTableWeights(Storage storage, const Path& source, const proto::TableSpec& table,
                        const RowVisitor& visit) {
  if (!storage.files.List(source).ok()) return ReadExportedTable(storage, source, table, visit);
  PAWL_ASSIGN_OR_RETURN(CheckpointReader reader, CheckpointReader::Open(storage, source));
  const std::optional<int> found = reader.FindTable(table.name());
  if (!found || reader.manifest().model().tables(*found).dim() != table.dim()) {
    return LacksTable(source, table);
  }
  return VisitRows(reader, *found, visit);
}

bool IsExcludedTable(const proto::ModelSettings& settings, const proto::TableSpec& table) {
  return std::ranges::any_of(settings.init_exclude(), [&](const std::string& pattern) {
    return MatchesTable(pattern, table);
  });
}

}  // namespace pawl
