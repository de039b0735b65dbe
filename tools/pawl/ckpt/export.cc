#include <algorithm>
#include <map>

#include "common/base/bytes.h"
#include "common/base/limits.h"
#include "common/model/model_spec.h"
#include "common/program/program.h"
#include "ps/checkpoint/format/reader.h"
#include "ps/checkpoint/tensors/safetensors.h"
#include "ps/checkpoint/tensors/table_weights.h"
#include "ps/checkpoint/tensors/tensor_bytes.h"
#include "tools/pawl/ckpt/subcommands.h"
#include "tools/pawl/ckpt/table_delta.h"
#include "tools/pawl/command/output_file.h"
#include "tools/pawl/command/terminal.h"

namespace pawl::ckpt {
namespace {

// What the file is to hold.
struct Contents {
  // Where one of its tensors comes from.
  struct Source {
    enum class Kind { kTensor, kKeys, kValues, kRemoved };
    Kind kind;
    int index;  // Of the checkpoint's tensor or table.
  };

  proto::TensorSpec& Add(Source source) {
    sources.push_back(source);
    return *model.add_tensors();
  }

  proto::ModelSpec model;
  std::vector<Source> sources;       // By tensor of that model.
  std::map<int, TableDelta> deltas;  // By table, with ExportOptions::since.
};

using SourceKind = Contents::Source::Kind;

constexpr uint64_t kBytesAtOnce = 1 << 20;

// A buffer, or a tensor that is frozen now, counts once a step has changed it. The workers' own
// update may have changed any buffer.
bool IsTrained(const CheckpointReader& reader, int tensor) {
  const bool resting = reader.Spec(tensor).buffer() && !reader.manifest().model().replicated();
  return (!resting && !reader.manifest().tensors(tensor).frozen()) ||
         reader.MostUpdates(tensor) > 0;
}

Result<Contents> ChooseContents(CheckpointReader& reader, CheckpointReader* earlier,
                                const ExportOptions& options) {
  Contents contents;
  for (int tensor = 0; tensor < reader.tensors(); ++tensor) {
    if (options.trained_only && !IsTrained(reader, tensor)) continue;
    proto::TensorSpec& spec = contents.Add({SourceKind::kTensor, tensor}) = reader.Spec(tensor);
    if (IsLocal(spec)) {
      return Status::BadInput(
          fmt::format("frozen tensor '{}' is local, so the checkpoint has only its hash; export "
                      "the rest with --trained_only",
                      Printable(spec.name())));
    }
    if (!IsExact(spec) && IsFloatDtype(DtypeOf(spec))) spec.set_dtype(options.dtype);
    if (options.tied_once) spec.clear_aliases();
  }
  const proto::Manifest& manifest = reader.manifest();
  for (int table = 0; table < manifest.tables_size(); ++table) {
    if (options.trained_only && manifest.tables(table).frozen()) continue;
    const proto::TableSpec& spec = manifest.model().tables(table);
    uint64_t rows = TotalsOf(manifest, RowsStore(table)).records;
    if (earlier != nullptr) {
      PAWL_ASSIGN_OR_RETURN(const TableDelta delta, TableDelta::Between(*earlier, reader, table));
      contents.deltas.emplace(table, delta);
      rows = delta.changed();
      proto::TensorSpec& removed = contents.Add({SourceKind::kRemoved, table});
      removed.set_name(RemovedName(spec));
      removed.set_dtype("I64");
      removed.add_shape(delta.removed());
      if (reader.FindTensor(removed.name())) {
        return Status::BadInput(fmt::format("--since needs the name '{}', which a tensor has",
                                            Printable(removed.name())));
      }
    }
    proto::TensorSpec& keys = contents.Add({SourceKind::kKeys, table});
    keys.set_name(KeysName(spec));
    keys.set_dtype("I64");
    keys.add_shape(rows);
    proto::TensorSpec& values = contents.Add({SourceKind::kValues, table});
    values.set_name(ValuesName(spec));
    values.set_dtype(options.dtype);
    values.add_shape(rows);
    values.add_shape(spec.dim());
    if (ValueCount(values) > kMaxModelElements) {
      return Status::Failed(
          fmt::format("table '{}' is too large for one safetensors file", spec.name()));
    }
  }
  return contents;
}

Status WritePiece(std::string_view bytes, OutputFile& file) {
  return StopSignal() != 0 ? Status::Cancelled("the export was stopped") : file.Write(bytes);
}

Status WriteTensor(const TensorBytes& tensor, uint64_t size, OutputFile& file) {
  std::string bytes;
  for (uint64_t offset = 0; offset < size; offset += bytes.size()) {
    bytes.resize(std::min(kBytesAtOnce, size - offset));
    PAWL_RETURN_IF_ERROR(tensor.read(offset, std::as_writable_bytes(std::span(bytes))));
    PAWL_RETURN_IF_ERROR(WritePiece(bytes, file));
  }
  return {};
}

// For one of the tensors that a table becomes.
Status WriteTable(CheckpointReader& reader, const Contents& contents, int tensor,
                  OutputFile& file) {
  const proto::TensorSpec& spec = contents.model.tensors(tensor);
  const Contents::Source source = contents.sources[tensor];
  std::string bytes;
  const auto visit = [&](int64_t id, std::span<const float> row) {
    if (source.kind != SourceKind::kValues) {
      AppendNumber(static_cast<uint64_t>(id), bytes);
    } else {
      const size_t size = row.size() * DtypeBytes(spec.dtype());
      bytes.resize(bytes.size() + size);
      if (!ConvertFloats(kF32, std::as_bytes(row), spec.dtype(),
                         std::as_writable_bytes(std::span(bytes)).last(size))) {
        return TooLarge(spec.name(), spec.dtype());
      }
    }
    return bytes.size() < kBytesAtOnce ? Status() : WritePiece(std::exchange(bytes, {}), file);
  };
  const auto skip = [](int64_t /*id*/, std::span<const float> /*row*/) { return Status(); };
  const auto delta = contents.deltas.find(source.index);
  PAWL_RETURN_IF_ERROR(delta == contents.deltas.end() ? VisitRows(reader, source.index, visit)
                       : source.kind == SourceKind::kRemoved ? delta->second.Visit(skip, visit)
                                                             : delta->second.Visit(visit, skip));
  return WritePiece(bytes, file);
}

Status WriteWeights(CheckpointReader& reader, CheckpointReader* earlier,
                    const ExportOptions& options, OutputFile& file) {
  const proto::Manifest& manifest = reader.manifest();
  PAWL_ASSIGN_OR_RETURN(const Contents contents, ChooseContents(reader, earlier, options));
  std::map<std::string, std::string> metadata = {
      {"format", "pt"}, {"step", std::to_string(manifest.step())}, {"digest", manifest.digest()}};
  if (earlier != nullptr) metadata["since"] = earlier->manifest().digest();
  PAWL_ASSIGN_OR_RETURN(const std::string header, MakeSafetensorsHeader(contents.model, metadata));
  PAWL_RETURN_IF_ERROR(file.Write(header));
  for (const int tensor : SafetensorsOrder(contents.model)) {
    const proto::TensorSpec& spec = contents.model.tensors(tensor);
    const Contents::Source source = contents.sources[tensor];
    if (source.kind != SourceKind::kTensor) {
      PAWL_RETURN_IF_ERROR(WriteTable(reader, contents, tensor, file));
      continue;
    }
    const TensorBytes bytes = TensorBytes::Of(reader, source.index).As(DtypeOf(spec));
    for (int copy = 0; copy <= spec.aliases_size(); ++copy) {
      PAWL_RETURN_IF_ERROR(WriteTensor(bytes, ByteCount(spec), file));
    }
  }
  return file.Commit();
}

}  // namespace

Status Export(Storage storage, const Path& path, const Path& file, std::string& output,
              const ExportOptions& options) {
  PAWL_ASSIGN_OR_RETURN(CheckpointReader reader, CheckpointReader::Open(storage, path));
  if (std::error_code missing; exists(file, missing) && !is_regular_file(file, missing)) {
    return Status::BadInput(
        fmt::format("cannot write {}: it is not a regular file", file.string()));
  }
  std::optional<CheckpointReader> earlier;
  if (options.since) {
    PAWL_ASSIGN_OR_RETURN(earlier, CheckpointReader::Open(storage, *options.since));
  }
  OutputFile weights(file);
  PAWL_RETURN_IF_ERROR(weights.Open());
  PAWL_RETURN_IF_ERROR(WriteWeights(reader, earlier ? &*earlier : nullptr, options, weights));
  output += fmt::format("wrote the weights of step {}{} to {}\n", reader.manifest().step(),
                        earlier ? fmt::format(", with the rows that differ from step {}'s,",
                                              earlier->manifest().step())
                                : "",
                        file.string());
  return {};
}

}  // namespace pawl::ckpt
