#include "tools/pawl/predict/request.h"

#include <fmt/ranges.h>
#include <gflags/gflags.h>

#include <algorithm>
#include <string_view>

#include "common/base/strings.h"
#include "common/job/checks.h"
#include "common/job/reader.h"
#include "common/model/columns.h"
#include "common/program/program.h"
#include "worker/data/formats/matched_folders.h"
#include "worker/data/rows/sample_reader.h"
#include "worker/data/source/glob.h"
#include "worker/data/source/repeats.h"

DEFINE_string(data, "", "The samples: a file, a folder, a quoted glob, or - for standard input");

namespace pawl {
namespace {

using Data = proto::DataSettings;

constexpr std::string_view kReadingKeys[] = {"data.format", "data.delimiter", "data.columns",
                                             "data.list_separator"};
constexpr std::string_view kLabelKeys[] = {"data.label", "data.positive", "data.weight",
                                           "data.group", "data.eval_labels"};
constexpr std::string_view kModelKeys[] = {
    "data.numeric", "data.numeric_transform", "data.categorical",    "data.lists",
    "model.kind",   "model.hidden",           "model.embedding_dim", "model.loss"};

Status CheckKey(const std::string& key, bool labelled) {
  const auto among = [&](const auto& keys) { return std::ranges::count(keys, key) > 0; };
  if (among(kReadingKeys) || (labelled && among(kLabelKeys))) return {};
  if (among(kModelKeys)) return Status::BadInput("it would change what the weights mean");
  return Status::BadInput(
      fmt::format("it has no effect on `pawl {}`, which takes {}{}", labelled ? "eval" : "predict",
                  fmt::join(kReadingKeys, ", "),
                  labelled ? fmt::format(", {}", fmt::join(kLabelKeys, ", ")) : ""));
}

// As ReadOverride. Unlike a job file, a checkpoint cannot be edited, so these two can be unset.
Result<std::string> ApplyServingOverride(const std::string& override, LoadedJob& job) {
  if (override == "data.weight=") {
    job.settings.mutable_data()->clear_weight();
  } else if (override == "data.group=") {
    job.settings.mutable_data()->clear_group();
  } else {
    return ReadOverride(override, {}, job);
  }
  std::string key = override.substr(0, override.size() - 1);
  job.origins[key] = fmt::format("override '{}'", override);
  return key;
}

// Drops what the checkpoint's job says of its own files, where that cannot hold for these.
void FitToRequest(const ServingRequest& request, LoadedJob& job) {
  Data& data = *job.settings.mutable_data();
  const auto overridden = [&](std::string_view key) { return job.origins.contains(key); };
  if (data.format() != Data::CSV) {
    if (!overridden("data.columns")) data.clear_columns();
    if (!overridden("data.delimiter")) data.clear_delimiter();
  }
  if (!overridden("data.eval_labels")) data.clear_eval_labels();
  data.clear_eval();
  if (request.labelled) data.add_eval(request.data);
}

Status CheckOverrides(const Data& saved, const ServingRequest& request, const LoadedJob& job) {
  const Data& data = job.settings.data();
  if (data.format() != saved.format() &&
      !(SampleFormat{data}.HasColumns() && SampleFormat{saved}.HasColumns())) {
    return Status::BadInput(fmt::format(
        "{}: it would change what the weights mean, since the model was trained on {}; only csv "
        "and parquet can stand for each other",
        job.Where("data.format"), LowerCase(Data::Format_Name(saved.format()))));
  }
  if (job.origins.contains("data.list_separator") && data.lists().empty()) {
    return Status::BadInput(job.Where("data.list_separator") +
                            ": it has no effect, since the model has no data.lists");
  }
  if (request.labelled && data.format() == Data::IDX && !data.has_eval_labels()) {
    return Status::BadInput("idx keeps its labels in another file; add data.eval_labels=FILE");
  }
  return {};
}

// For CheckJob, since data.columns need not name the columns that only a labelled read takes.
LoadedJob ExcusedFromLabels(LoadedJob job) {
  Data& data = *job.settings.mutable_data();
  data.clear_weight();
  data.clear_group();
  if (!data.columns().empty()) data.add_columns(data.label());
  return job;
}

}  // namespace

std::optional<ServingRequest> ServingRequest::From(const std::vector<std::string>& operands,
                                                   bool labelled) {
  if (operands.empty() || FLAGS_data.empty()) return std::nullopt;
  ServingRequest request = {.checkpoint = operands[0],
                            .data = FLAGS_data,
                            .overrides = {operands.begin() + 1, operands.end()},
                            .labelled = labelled};
  for (const std::string& override : request.overrides) {
    // A file in a folder such as dt=2024-06-01 has an equals sign too.
    std::error_code missing;
    if (override.find('=') == std::string::npos || std::filesystem::exists(override, missing)) {
      return std::nullopt;
    }
  }
  return request;
}

Result<std::vector<Path>> ServingRequest::Files(const Data& settings) const {
  if (data == "-") return std::vector<Path>{data};
  LeftOut left_out;
  PAWL_ASSIGN_OR_RETURN(std::vector<Path> files,
                        ExpandGlob(data, MatchedFoldersOf(settings), &left_out));
  RepeatWatch repeats;
  repeats.See(data, files);
  for (const std::string& note : left_out.Notes()) PrintNote(note);
  for (const std::string& note : repeats.Notes()) PrintNote(note);
  return files;
}

Result<LoadedJob> ServingJob(const proto::Manifest& manifest, const Path& folder,
                             const ServingRequest& request) {
  if (!manifest.job().model().has_kind()) {
    return Status::BadInput(fmt::format(
        "{} is not of a built-in model; `pawl ckpt export` gives its weights", folder.string()));
  }
  LoadedJob job = {.settings = manifest.job(), .file = folder};
  *job.settings.mutable_data() = WithColumnsOf(manifest.model(), manifest.job().data());
  for (const std::string& override : request.overrides) {
    PAWL_ASSIGN_OR_RETURN(const std::string key, ApplyServingOverride(override, job));
    PAWL_RETURN_IF_ERROR(CheckKey(key, request.labelled).Within(job.Where(key)));
  }
  FitToRequest(request, job);
  PAWL_RETURN_IF_ERROR(CheckOverrides(manifest.job().data(), request, job));
  PAWL_RETURN_IF_ERROR(CheckJob(request.labelled ? job : ExcusedFromLabels(job)));
  return job;
}

int ServingExitStatus(const Status& status) {
  if (status.code() == Status::Code::kCancelled) return kExitSignalBase + StopSignal();
  return ExitStatus(status);
}

}  // namespace pawl
