#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "common/base/json.h"
#include "common/job/format.h"
#include "common/math/vector_ops.h"
#include "common/model/model_spec.h"
#include "ps/checkpoint/format/catalog.h"
#include "ps/checkpoint/format/reader.h"
#include "ps/checkpoint/format/resolve.h"
#include "ps/checkpoint/tensors/table_weights.h"
#include "ps/checkpoint/tensors/tensor_bytes.h"
#include "tools/pawl/ckpt/subcommands.h"
#include "tools/pawl/command/terminal.h"

namespace pawl::ckpt {
namespace {

using Json = nlohmann::ordered_json;

// In place of an optimizer's name.
constexpr char kOwnUpdate[] = "update";

// Oldest first. If a live run prunes one meanwhile it has saved a newer one, so this starts again.
Result<std::vector<std::pair<Path, Result<proto::Manifest>>>> ReadManifests(FileSystem& files,
                                                                            const Path& run_dir) {
  constexpr int kAttempts = 10;
  for (int attempt = 1;; ++attempt) {
    PAWL_ASSIGN_OR_RETURN(const std::vector<Path> folders, ListCheckpoints(files, run_dir));
    std::vector<std::pair<Path, Result<proto::Manifest>>> manifests;
    for (const Path& folder : folders) {
      Result<proto::Manifest> manifest = ReadManifest(files, folder);
      if (manifest.ok() || files.List(folder).status().code() != Status::Code::kNotFound) {
        manifests.emplace_back(folder, std::move(manifest));
      }
    }
    if (manifests.size() == folders.size() || attempt == kAttempts) return manifests;
  }
}

Json Summarize(const Path& folder, const proto::Manifest& manifest) {
  return {{"step", manifest.step()},
          {"path", folder.string()},
          {"digest", manifest.digest()},
          {"bytes", StoredBytes(manifest)}};
}

std::string KindName(proto::OptimizerSettings::Kind kind) {
  return ChoiceName(*proto::OptimizerSettings::Kind_descriptor()->FindValueByNumber(kind));
}

// Nothing unless its values are floats, and in the checkpoint.
Result<std::optional<double>> WeightNorm(CheckpointReader& reader, int tensor) {
  const proto::TensorSpec numbers = AsNumbers(reader.Spec(tensor));
  if (numbers.has_dtype()) return std::optional<double>();
  const TensorBytes bytes = TensorBytes::Of(reader, tensor);
  double squared = 0;
  std::vector<float> values;
  for (uint64_t index = 0; index < ChunkCount(numbers); ++index) {
    values.resize(ChunkSize(numbers, index));
    PAWL_RETURN_IF_ERROR(bytes.ReadChunk(numbers, index, values));
    squared += SquaredNorm(values);
  }
  return std::optional(std::sqrt(squared));
}

std::string RuleName(const proto::SavedTensor& saved) {
  return saved.frozen() ? "frozen" : KindName(saved.optimizer());
}

// Returns a table of them as text, unless there are none.
Result<std::string> DescribeTables(CheckpointReader& reader, Json& tables) {
  const proto::Manifest& manifest = reader.manifest();
  std::vector<std::vector<std::string>> lines = {
      {"table", "rows", "dim", "norm", "optimizer", "counted ids", "slots"}};
  for (int table = 0; table < manifest.tables_size(); ++table) {
    double squared = 0;
    PAWL_RETURN_IF_ERROR(VisitRows(reader, table, [&](int64_t /*id*/, std::span<const float> row) {
      squared += SquaredNorm(row);
      return Status();
    }));
    const proto::TableSpec& spec = manifest.model().tables(table);
    const proto::SavedTensor& saved = manifest.tables(table);
    const uint64_t rows = TotalsOf(manifest, RowsStore(table)).records;
    const uint64_t counted = TotalsOf(manifest, CountsStore(table)).records;
    tables.push_back({{"name", spec.name()},
                      {"rows", rows},
                      {"dim", spec.dim()},
                      {"norm", std::sqrt(squared)},
                      {"optimizer", RuleName(saved)},
                      {"counted_ids", counted},
                      {"slots", std::vector(saved.slots().begin(), saved.slots().end())}});
    lines.push_back({Printable(spec.name()), std::to_string(rows), std::to_string(spec.dim()),
                     fmt::format("{:.6g}", std::sqrt(squared)), RuleName(saved),
                     std::to_string(counted), fmt::format("{}", fmt::join(saved.slots(), " "))});
  }
  return tables.empty() ? "" : FormatTable(lines) + '\n';
}

// The same for the replicas' state.
Result<std::string> DescribeState(CheckpointReader& reader, Json& state) {
  PAWL_ASSIGN_OR_RETURN(const std::vector<SafeTensor> tensors, ListState(reader));
  std::vector<std::vector<std::string>> lines = {{"state", "shape", "dtype"}};
  for (const auto& [spec, dtype, offset] : tensors) {
    state.push_back({{"name", spec.name()},
                     {"shape", std::vector(spec.shape().begin(), spec.shape().end())},
                     {"dtype", dtype}});
    lines.push_back({Printable(spec.name()), FormatShape(spec), Printable(dtype)});
  }
  return tensors.empty() ? "" : FormatTable(lines) + '\n';
}

// All of them as JSON, and the last few as text.
std::string DescribeFiles(const proto::Manifest& manifest, Json& files) {
  constexpr int kShown = 10;
  if (manifest.files().empty()) return {};
  std::vector<std::vector<std::string>> rows = {{"file", "samples", "trained on"}};
  if (manifest.files_size() > kShown)
    rows.push_back({fmt::format("({} earlier ones)", manifest.files_size() - kShown), "", ""});
  for (const proto::DataFile& file : manifest.files()) {
    const bool done = file.first_step() + file.steps() <= manifest.step();
    files.push_back({{"path", file.path()},
                     {"bytes", file.bytes()},
                     {"hash", file.hash()},
                     {"samples", file.samples()},
                     {"done", done}});
    if (std::ssize(files) + kShown <= manifest.files_size()) continue;
    rows.push_back(
        {Printable(file.path()), std::to_string(file.samples()), done ? "whole" : "in part"});
  }
  return FormatTable(rows) + '\n';
}

std::string FormatJob(const Json& job) {
  std::string text;
  for (const auto& section : job.items()) {
    if (section.value().is_array()) {
      text += fmt::format("{} = {}\n", section.key(), DumpJson(section.value()));
      continue;
    }
    for (const auto& setting : section.value().items()) {
      text += fmt::format("{}.{} = {}\n", section.key(), setting.key(), DumpJson(setting.value()));
    }
  }
  return text;
}

}  // namespace

Status List(Storage storage, const Path& run_dir, bool json, std::string& output) {
  PAWL_ASSIGN_OR_RETURN(const auto manifests, ReadManifests(storage.files, run_dir));
  Json entries = Json::array();
  std::vector<std::vector<std::string>> rows = {{"step", "size", "digest", "path"}};
  std::string failures;
  for (const auto& [folder, manifest] : manifests) {
    if (manifest.ok()) {
      entries.push_back(Summarize(folder, *manifest));
      rows.push_back({std::to_string(manifest->step()), FormatBytes(StoredBytes(*manifest)),
                      manifest->digest(), folder.string()});
    } else {
      failures += (failures.empty() ? "" : "\n") + manifest.status().message();
    }
  }
  if (json) {
    output += DumpJson(entries, 2) + '\n';
  } else {
    output += manifests.empty() ? run_dir.string() + " has no checkpoints\n" : FormatTable(rows);
  }
  return failures.empty() ? Status() : Status::Failed(failures);
}

Status Show(Storage storage, const Path& path, bool json, std::string& output) {
  PAWL_ASSIGN_OR_RETURN(CheckpointReader reader, CheckpointReader::Open(storage, path));
  const proto::Manifest& manifest = reader.manifest();
  Json tensors = Json::array();
  std::vector<std::vector<std::string>> rows = {
      {"tensor", "shape", "norm", "optimizer", "updates", "slots"}};
  const bool replicated = manifest.model().replicated();
  uint64_t parameters = 0;
  for (int tensor = 0; tensor < reader.tensors(); ++tensor) {
    const proto::TensorSpec& spec = reader.Spec(tensor);
    const proto::SavedTensor& saved = manifest.tensors(tensor);
    PAWL_ASSIGN_OR_RETURN(const std::optional<double> norm, WeightNorm(reader, tensor));
    if (!spec.buffer()) parameters += ValueCount(spec);
    std::string rule = spec.buffer() ? "buffer" : IsLocal(spec) ? "local" : RuleName(saved);
    if (replicated && !spec.buffer() && !saved.frozen()) rule = kOwnUpdate;
    const uint64_t updates = reader.MostUpdates(tensor);
    tensors.push_back({{"name", spec.name()},
                       {"shape", std::vector(spec.shape().begin(), spec.shape().end())},
                       {"aliases", std::vector(spec.aliases().begin(), spec.aliases().end())},
                       {"dtype", DtypeOf(spec)},
                       {"norm", norm ? Json(*norm) : Json()},
                       {"optimizer", rule},
                       {"updates", updates},
                       {"slots", std::vector(saved.slots().begin(), saved.slots().end())}});
    rows.push_back({Printable(fmt::format("{}", fmt::join(NamesOf(spec), " = "))),
                    FormatShape(spec), norm ? fmt::format("{:.6g}", *norm) : spec.dtype(), rule,
                    std::to_string(updates), fmt::format("{}", fmt::join(saved.slots(), " "))});
  }

  Json tables = Json::array();
  PAWL_ASSIGN_OR_RETURN(const std::string tables_text, DescribeTables(reader, tables));
  Json state = Json::array();
  PAWL_ASSIGN_OR_RETURN(const std::string state_text, DescribeState(reader, state));
  const bool streamed = manifest.model().streamed();
  const bool follows = manifest.job().data().follow();
  Json files = Json::array();
  const std::string files_text = DescribeFiles(manifest, files);
  uint64_t samples = follows ? 0 : manifest.model().samples();
  for (const proto::DataFile& file : manifest.files()) samples += file.samples();
  const std::string optimizer =
      replicated ? kOwnUpdate : KindName(manifest.job().optimizer().kind());
  if (json) {
    Json shown = Summarize(reader.folder(), manifest);
    shown["shards"] = manifest.shards_size();
    shown["parameters"] = parameters;
    shown["samples"] = streamed ? Json() : Json(samples);
    if (follows) shown["files"] = std::move(files);
    shown["optimizer"] = optimizer;
    shown["tensors"] = std::move(tensors);
    shown["tables"] = std::move(tables);
    if (replicated) shown["state"] = std::move(state);
    shown["job"] = JobToJson(manifest.job());
    output += DumpJson(shown, 2) + '\n';
    return {};
  }
  output += FormatTable({{"path", reader.folder().string()},
                         {"step", std::to_string(manifest.step())},
                         {"digest", manifest.digest()},
                         {"size", FormatBytes(StoredBytes(manifest))},
                         {"shards", std::to_string(manifest.shards_size())},
                         {"parameters", std::to_string(parameters)},
                         {"samples", streamed ? "streams" : std::to_string(samples)},
                         {"optimizer", optimizer}});
  output += '\n' + FormatTable(rows) + '\n' + tables_text + state_text + files_text +
            FormatJob(JobToJson(manifest.job()));
  return {};
}

}  // namespace pawl::ckpt
