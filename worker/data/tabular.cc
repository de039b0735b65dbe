#include "worker/data/dataset.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <string>
#include <vector>

#include "common/base/strings.h"
#include "worker/data/cache/cached_samples.h"
#include "worker/data/file_loader.h"
#include "worker/data/formats/matched_folders.h"
#include "worker/data/formats/open_samples.h"
#include "worker/data/rows/columns.h"
#include "worker/data/source/glob.h"
#include "worker/data/source/repeats.h"

namespace pawl {
namespace {

using Patterns = google::protobuf::RepeatedPtrField<std::string>;

// The training or the evaluation data on its way.
struct TabularSet {
  static TabularSet Of(const LoadedJob& job, const std::optional<proto::Columns>& columns,
                       DataUse use, const LoadOptions& options) {
    const proto::DataSettings& data = job.settings.data();
    const bool train = use == DataUse::kTraining;
    return {.where = job.Where(train ? "data.train" : "data.eval"),
            .patterns = train ? data.train() : data.eval(),
            .cache = CacheOf(job.settings, columns, use, options),
            .folders = MatchedFoldersOf(data),
            .train = train};
  }

  std::string Files() const {
    return fmt::format("{}: {}", where, Excerpt(fmt::format("{}", fmt::join(patterns, ", "))));
  }

  std::string where;
  const Patterns& patterns;
  Cache cache;
  MatchedFolders folders = MatchedFolders::kLeftOut;
  bool train = false;
  std::vector<Cache::Source> sources;
  std::unique_ptr<CachedSamples> samples;
  std::vector<proto::DataFile> files;
};

Status IdentifySources(TabularSet& set, RepeatWatch& repeats, const LoadOptions& options) {
  LeftOut left_out;
  std::vector<Path> found;
  for (const std::string& pattern : set.patterns) {
    PAWL_ASSIGN_OR_RETURN(const std::vector<Path> paths,
                          ExpandGlob(pattern, set.folders, &left_out));
    repeats.See(pattern, paths, /*held_out=*/!set.train);
    found.insert(found.end(), paths.begin(), paths.end());
    for (const Path& path : paths) {
      PAWL_ASSIGN_OR_RETURN(set.sources.emplace_back(), set.cache.Identify(path));
    }
  }
  left_out.Forget(found);
  for (const std::string& note : left_out.Notes()) options.log(note);
  // One worker converts the first file, and so one gives the warnings.
  set.sources.front().advise = set.train;
  return {};
}

Status LoadSets(std::span<TabularSet> sets, RepeatWatch repeats, const LoadOptions& options) {
  // A wrong name shows before any long conversion.
  for (TabularSet& set : sets) {
    PAWL_RETURN_IF_ERROR(IdentifySources(set, repeats, options).Within(set.where));
  }
  for (const std::string& note : repeats.Notes()) options.log(note);
  // Workers that start together share out the files, since none waits in this pass.
  for (const TabularSet& set : sets) {
    for (const Cache::Source& source : set.sources) {
      PAWL_RETURN_IF_ERROR(set.cache.Prepare(source).Within(set.where));
    }
  }
  for (TabularSet& set : sets) {
    set.samples = std::make_unique<CachedSamples>(set.cache);
    for (const Cache::Source& source : set.sources) {
      Result<proto::DataFile> file = set.samples->Add(source);
      if (!file.ok()) return file.status().Within(set.where);
      set.files.push_back(*std::move(file));
    }
    if (set.samples->size() == 0) return Status::BadInput(set.Files() + ": there are no samples");
  }
  sets.front().cache.RemoveDrafts();
  return {};
}

Result<std::optional<proto::Columns>> ColumnsOfFirstFile(const proto::Job& job) {
  if (!HasPatterns(job.data())) return std::optional<proto::Columns>();  // It spares a search.
  PAWL_ASSIGN_OR_RETURN(const std::vector<Path> paths,
                        ExpandGlob(job.data().train(0), MatchedFoldersOf(job.data())));
  return ResolveColumns(job, paths.front());
}

void LogColumns(const proto::Columns& columns, const LoadOptions& options) {
  for (const auto& [key, names] :
       {std::pair("numeric", &columns.numeric()), std::pair("categorical", &columns.categorical()),
        std::pair("lists", &columns.lists())}) {
    if (names->empty()) continue;
    options.log(fmt::format("data.{} has {} column{}: {}", key, names->size(),
                            names->size() == 1 ? "" : "s",
                            Excerpt(fmt::format("{}", fmt::join(*names, ", ")))));
  }
}

void LogMissingNumbers(const proto::DataSettings& data, const CachedSamples& train,
                       const LoadOptions& options) {
  std::vector<std::string> counts;
  for (int i = 0; i < data.numeric_size(); ++i) {
    const uint64_t missing = train.size() - train.moments()[i].count();
    if (missing > 0) counts.push_back(fmt::format("{} in '{}'", missing, data.numeric(i)));
  }
  if (counts.empty()) return;
  options.log(fmt::format("missing numbers among {} training samples: {}", train.size(),
                          Excerpt(fmt::format("{}", fmt::join(counts, ", ")))));
}

Status CheckEvalLabels(const TabularSet& eval, int32_t classes, const LoadOptions& options) {
  if (eval.cache.format().regression) return {};
  const int32_t largest = eval.samples->largest_label();
  if (largest >= classes) {
    return Status::BadInput(fmt::format("{}: there is a label {}, and data.train has 0 to {}",
                                        eval.Files(), largest, classes - 1));
  }
  if (largest == 0) options.log("warning: every sample of data.eval is of class 0");
  return {};
}

}  // namespace

Status CheckTrainingLabels(const LoadedJob& job, int32_t largest_label, uint64_t samples,
                           const LoadOptions& options) {
  if (!job.settings.data().positive().empty() && largest_label == 0) {
    return Status::BadInput(fmt::format("{}: no sample of data.train has one of these labels",
                                        job.Where("data.positive")));
  }
  const uint64_t classes = largest_label + 1;
  if ((classes > 10 && classes > samples) || (classes > 1000 && 10 * classes > samples)) {
    options.log(fmt::format(
        "warning: the largest label is {}, which makes {} classes for {} samples; to predict a "
        R"(number, set model.loss = "mse")",
        largest_label, classes, samples));
  }
  return {};
}

Result<Dataset> LoadTabular(const LoadedJob& job, const LoadOptions& options) {
  const Result<std::optional<proto::Columns>> resolved = ColumnsOfFirstFile(job.settings);
  if (!resolved.ok()) return resolved.status().Within(job.Where("data.train"));
  const std::optional<proto::Columns>& columns = *resolved;
  if (columns) LogColumns(*columns, options);
  std::vector<TabularSet> sets;
  sets.push_back(TabularSet::Of(job, columns, DataUse::kTraining, options));
  if (!job.settings.data().eval().empty()) {
    sets.push_back(TabularSet::Of(job, columns, DataUse::kEvaluation, options));
  }
  PAWL_RETURN_IF_ERROR(LoadSets(sets, {}, options));

  const CachedSamples& train = *sets[0].samples;
  PAWL_RETURN_IF_ERROR(CheckTrainingLabels(job, train.largest_label(), train.size(), options));
  Dataset dataset = {.classes = std::max(2, train.largest_label() + 1),
                     .moments = train.moments(),
                     .version = train.contents().Hex(),
                     .columns = columns,
                     .files = std::move(sets[0].files)};
  LogMissingNumbers(sets[0].cache.format().data, train, options);
  if (sets.size() > 1) {
    PAWL_RETURN_IF_ERROR(CheckEvalLabels(sets[1], dataset.classes, options));
    dataset.eval = std::move(sets[1].samples);
  }
  dataset.train = std::move(sets[0].samples);
  return dataset;
}

Result<std::unique_ptr<Samples>> LoadEvalSet(const LoadedJob& job,
                                             const std::optional<proto::Columns>& columns,
                                             int32_t classes, const LoadOptions& options) {
  if (job.settings.data().eval().empty()) return std::unique_ptr<Samples>();
  TabularSet set = TabularSet::Of(job, columns, DataUse::kEvaluation, options);
  RepeatWatch repeats;
  for (const std::string& pattern : job.settings.data().train()) {
    // Whoever loads the training files reports their faults.
    const Result<std::vector<Path>> paths = ExpandGlob(pattern, set.folders);
    if (paths.ok()) repeats.See(pattern, *paths);
  }
  repeats.ForgetRepeats();
  PAWL_RETURN_IF_ERROR(LoadSets({&set, 1}, std::move(repeats), options));
  PAWL_RETURN_IF_ERROR(CheckEvalLabels(set, classes, options));
  return std::unique_ptr<Samples>(std::move(set.samples));
}

}  // namespace pawl
