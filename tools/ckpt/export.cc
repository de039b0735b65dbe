#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "common/bytes.h"
#include "common/descriptor.h"
#include "common/limits.h"
#include "common/model_spec.h"
#include "common/program/program.h"
#include "ps/checkpoint/reader.h"
#include "ps/checkpoint/safetensors.h"
#include "ps/checkpoint/table_weights.h"
#include "tools/ckpt/subcommands.h"

namespace pawl::ckpt {
namespace {

Status WriteTensor(CheckpointReader& reader, int tensor, const Descriptor& draft,
                   const std::string& what) {
  const bool exact = reader.Spec(tensor).has_dtype();
  std::vector<float> values;
  std::string bytes;
  for (uint64_t index = 0; index < reader.Chunks(tensor); ++index) {
    if (StopSignal() != 0) return Status::Cancelled("the export was stopped");
    values.resize(reader.ChunkSize(tensor, index));
    PAWL_RETURN_IF_ERROR(reader.ReadChunk({tensor, 0}, index, values));
    if (exact) {
      bytes.resize(values.size());
      std::ranges::transform(values, bytes.begin(),
                             [](float value) { return static_cast<unsigned char>(value); });
    }
    if (!draft.WriteAll(exact ? bytes : BytesOf(values))) return SystemError(what, errno);
  }
  return {};
}

Status WriteTable(CheckpointReader& reader, int table, bool keys, const Descriptor& draft,
                  const std::string& what) {
  constexpr size_t kBytesAtOnce = 1 << 20;
  std::string bytes;
  const auto flush = [&] {
    if (StopSignal() != 0) return Status::Cancelled("the export was stopped");
    if (!draft.WriteAll(bytes)) return SystemError(what, errno);
    bytes.clear();
    return Status();
  };
  PAWL_RETURN_IF_ERROR(VisitRows(reader, table, [&](int64_t id, std::span<const float> row) {
    if (keys) {
      AppendNumber(static_cast<uint64_t>(id), bytes);
    } else {
      bytes += BytesOf(row);
    }
    return bytes.size() < kBytesAtOnce ? Status() : flush();
  }));
  return flush();
}

// The model's tensors, and then the keys and the values of each table.
Result<proto::ModelSpec> ExportedModel(const proto::Manifest& manifest) {
  proto::ModelSpec model = manifest.model();
  for (int table = 0; table < model.tables_size(); ++table) {
    const uint64_t rows = TotalsOf(manifest, RowsStore(table)).records;
    proto::TensorSpec& keys = *model.add_tensors();
    keys.set_name(KeysName(model.tables(table)));
    keys.set_dtype("I64");
    keys.add_shape(rows);
    proto::TensorSpec& values = *model.add_tensors();
    values.set_name(ValuesName(model.tables(table)));
    values.add_shape(rows);
    values.add_shape(model.tables(table).dim());
    if (std::max(ElementCount(keys), ElementCount(values)) > kMaxModelElements) {
      return Status::Failed(fmt::format("table '{}' is too large for one safetensors file",
                                        model.tables(table).name()));
    }
  }
  return model;
}

Status WriteWeights(CheckpointReader& reader, const Descriptor& draft, const std::string& what) {
  const proto::Manifest& manifest = reader.manifest();
  PAWL_ASSIGN_OR_RETURN(const proto::ModelSpec model, ExportedModel(manifest));
  PAWL_ASSIGN_OR_RETURN(const std::string header,
                        MakeSafetensorsHeader(model, {{"format", "pt"},
                                                      {"step", std::to_string(manifest.step())},
                                                      {"digest", manifest.digest()}}));
  if (!draft.WriteAll(header)) return SystemError(what, errno);
  for (const int tensor : SafetensorsOrder(model)) {
    if (const int part = tensor - reader.tensors(); part >= 0) {
      PAWL_RETURN_IF_ERROR(WriteTable(reader, part / 2, part % 2 == 0, draft, what));
      continue;
    }
    for (int copy = 0; copy <= reader.Spec(tensor).aliases_size(); ++copy) {
      PAWL_RETURN_IF_ERROR(WriteTensor(reader, tensor, draft, what));
    }
  }
  return fsync(draft.get()) == 0 ? Status() : SystemError(what, errno);
}

}  // namespace

Status Export(Storage storage, const Path& path, const Path& file, std::string& output) {
  PAWL_ASSIGN_OR_RETURN(CheckpointReader reader, CheckpointReader::Open(storage, path));
  const std::string what = "cannot write " + file.string();
  // The rename would replace a link or a device, where the user means what is behind it.
  std::error_code missing;
  Path target = std::filesystem::canonical(file, missing);
  if (missing) target = Path(".") / file;
  const std::filesystem::file_status existing = std::filesystem::symlink_status(target, missing);
  if (exists(existing) && !is_regular_file(existing)) {
    return Status::BadInput(what + ": it is not a regular file");
  }

  const Path draft_path = fmt::format("{}.{}.part", target.string(), getpid());
  const Descriptor draft(open(draft_path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!draft.valid()) {
    const Status refused = SystemError(what, errno);
    return refused.code() == Status::Code::kNotFound ? Status::BadInput(refused.message())
                                                     : refused;
  }
  Status status = WriteWeights(reader, draft, what);
  if (status.ok()) status = RealFileSystem().Rename(draft_path, target);
  if (!status.ok()) {
    unlink(draft_path.c_str());
    return status;
  }
  PAWL_RETURN_IF_ERROR(RealFileSystem().SyncFolder(target.parent_path()));
  output +=
      fmt::format("wrote the weights of step {} to {}\n", reader.manifest().step(), file.string());
  return {};
}

}  // namespace pawl::ckpt
