#include "worker/data/follow/first_file.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <thread>

#include "common/base/strings.h"
#include "common/run_folder/run_record.h"
#include "common/run_folder/sealed_file.h"
#include "worker/data/file_loader.h"
#include "worker/data/follow/arrival.h"
#include "worker/data/formats/open_samples.h"
#include "worker/data/rows/columns.h"

namespace pawl {
namespace {

constexpr SealedFormat kShapeFormat = {"PAWLDATA", 1};

Path ShapeFile(const proto::Job& job) { return Path(job.run().dir()) / "cache" / "shape"; }

// For a run that has a checkpoint, and so needs no moments. Nothing if a file must tell.
std::optional<proto::DataShape> KnownShape(const proto::Job& job) {
  const Result<proto::RunRecord> record = ReadRunRecord(RealFileSystem(), job.run().dir());
  if (!record.ok() || !record->had_checkpoint()) return std::nullopt;
  proto::DataShape shape;
  const Result<std::string> bytes = RealFileSystem().ReadFile(ShapeFile(job));
  if (bytes.ok() && Unseal(kShapeFormat, *bytes, shape).ok()) return shape;
  if (HasPatterns(job.data()) || job.model().kind() == proto::ModelSettings::MLP)
    return std::nullopt;
  shape.Clear();
  shape.set_classes(2);
  return shape;
}

// Returns whether there was a finished file with samples, before any that is unfinished.
Result<bool> TakeFirstFile(const LoadedJob& job, const LoadOptions& options, Dataset& dataset) {
  const proto::DataSettings& data = job.settings.data();
  std::vector<std::string> said_later;
  PAWL_ASSIGN_OR_RETURN(
      const std::vector<Path> paths,
      ListFollowed(std::vector(data.train().begin(), data.train().end()), said_later));
  for (const Path& path : paths) {
    Result<bool> finished = AwaitFinished(path, options);
    if (finished.status().code() == Status::Code::kNotFound) continue;
    if (!finished.ok() || !*finished) return finished;
    PAWL_ASSIGN_OR_RETURN(dataset.columns, ResolveColumns(job.settings, path));
    PAWL_ASSIGN_OR_RETURN(const LoadedFile first,
                          FileLoader(job.settings, dataset.columns, options).Load(path));
    if (first.file.samples() == 0) continue;
    dataset.moments = first.moments;
    dataset.classes = std::max(2, first.largest_label + 1);
    // A later file may have the labels that this one lacks.
    const Status labels =
        CheckTrainingLabels(job, first.largest_label, first.file.samples(), options);
    if (!labels.ok())
      options.log(fmt::format("warning: in {}: {}", path.string(), labels.message()));
    return true;
  }
  return false;
}

Status AwaitFirstFile(const LoadedJob& job, const LoadOptions& options, Dataset& dataset) {
  const proto::DataSettings& data = job.settings.data();
  const Time deadline = Now() + FromSeconds(data.wait_for_files());
  for (bool first = true;; first = false) {
    PAWL_ASSIGN_OR_RETURN(const bool found, TakeFirstFile(job, options, dataset));
    if (found) return {};
    if (Now() >= deadline) {
      return Status::BadInput(fmt::format(
          "{}: there is no finished file with samples, and the model is made from the first",
          Excerpt(fmt::format("{}", fmt::join(data.train(), ", ")))));
    }
    if (first) options.log("waiting for the first file of data.train");
    if (options.interrupted()) return Status::Cancelled("interrupted");
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
  }
}

}  // namespace

Result<Dataset> LoadFollowedDataset(const LoadedJob& job, const LoadOptions& options) {
  Dataset dataset;
  if (const std::optional<proto::DataShape> known = KnownShape(job.settings)) {
    if (known->has_columns()) dataset.columns = known->columns();
    dataset.classes = known->classes();
    dataset.moments.resize(dataset.columns ? dataset.columns->numeric_size()
                                           : job.settings.data().numeric_size());
  } else {
    PAWL_RETURN_IF_ERROR(AwaitFirstFile(job, options, dataset).Within(job.Where("data.train")));
    proto::DataShape shape;
    if (dataset.columns) *shape.mutable_columns() = *dataset.columns;
    shape.set_classes(dataset.classes);
    // Without it, a later worker takes the first file that is there then.
    std::ignore = ReplaceFile(RealFileSystem(), ShapeFile(job.settings), Seal(kShapeFormat, shape));
  }
  PAWL_ASSIGN_OR_RETURN(dataset.eval, LoadEvalSet(job, dataset.columns, dataset.classes, options));
  return dataset;
}

}  // namespace pawl
