#include "worker/data/dataset.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <string>
#include <vector>

#include "common/base/strings.h"
#include "worker/data/cache/cache.h"
#include "worker/data/source/glob.h"

namespace pawl {
namespace {

// For each of training and evaluation, well within the usual limit of 1,024 descriptors.
constexpr size_t kMostOpenCacheFiles = 256;
constexpr int kMostRepairs = 3;

Result<std::vector<Cache::Source>> IdentifySources(
    const Cache& cache, const google::protobuf::RepeatedPtrField<std::string>& patterns) {
  std::vector<Cache::Source> sources;
  for (const std::string& pattern : patterns) {
    PAWL_ASSIGN_OR_RETURN(const std::vector<Path> paths, ExpandGlob(pattern));
    for (const Path& path : paths) {
      PAWL_ASSIGN_OR_RETURN(sources.emplace_back(), cache.Identify(path));
    }
  }
  return sources;
}

// The samples of several files, one after another.
class CachedSamples final : public Samples {
 public:
  CachedSamples(Cache cache, int64_t width)
      : cache_(std::move(cache)), width_(width), moments_(width) {}

  Status Add(const Cache::Source& source) {
    PAWL_ASSIGN_OR_RETURN(CacheFile file, cache_.Obtain(source));
    const std::vector<Moments> moments = file.TakeMoments();
    for (size_t i = 0; i < moments.size(); ++i) moments_[i].Add(moments[i]);
    largest_label_ = std::max(largest_label_, static_cast<int32_t>(file.footer().largest_label));
    contents_.Add(file.footer().contents);
    starts_.push_back(size() + file.footer().samples);
    if (parts_.size() >= kMostOpenCacheFiles) file.Close();
    parts_.push_back({source.path, std::move(file)});
    return {};
  }

  uint64_t size() const override { return starts_.back(); }
  int64_t width() const override { return width_; }
  int32_t largest_label() const { return largest_label_; }
  const std::vector<Moments>& moments() const { return moments_; }
  const SequenceHash& contents() const { return contents_; }

  Status Repair() override {
    Part& part = parts_[last_read_];
    if (++part.repairs > kMostRepairs) {
      return Status::Failed(fmt::format("the cache of {} was damaged {} times; is the disk sound?",
                                        part.source.string(), part.repairs));
    }
    part.file.Remove();
    // The source may have new times, or another form, and still the same samples.
    PAWL_ASSIGN_OR_RETURN(const Cache::Source source, cache_.Identify(part.source));
    PAWL_ASSIGN_OR_RETURN(CacheFile file, cache_.Obtain(source));
    if (file.footer().contents != part.file.footer().contents) {
      return Status::BadInput(part.source.string() +
                              ": it has changed since this worker started, and has other samples");
    }
    part.file = std::move(file);
    if (last_read_ >= kMostOpenCacheFiles) part.file.Close();
    return {};
  }

 private:
  struct Part {
    Path source;
    CacheFile file;
    int repairs = 0;
  };

  Status Fetch(std::span<const int64_t> indices, Batch& batch) override {
    while (true) {
      Status status = Read(indices, batch);
      // A file that is not kept open looks damaged once another worker has converted it again.
      if (status.ok() || !parts_[last_read_].file.FollowReplacement()) return status;
    }
  }

  // Neighbours are read together.
  Status Read(std::span<const int64_t> indices, Batch& batch) {
    batch.Clear();
    for (size_t i = 0, count = 0; i < indices.size(); i += count) {
      const uint64_t first = indices[i];
      last_read_ = std::ranges::upper_bound(starts_, first) - starts_.begin() - 1;
      const uint64_t most = std::min<uint64_t>(indices.size() - i, starts_[last_read_ + 1] - first);
      count = 1;
      while (count < most && indices[i + count] == indices[i + count - 1] + 1) ++count;
      PAWL_RETURN_IF_ERROR(
          parts_[last_read_].file.Append(first - starts_[last_read_], count, batch, buffer_));
    }
    return {};
  }

  const Cache cache_;
  const int64_t width_;
  std::vector<Part> parts_;
  std::vector<uint64_t> starts_ = {0};  // Of each part, and the end of the last.
  std::vector<Moments> moments_;
  SequenceHash contents_;
  int32_t largest_label_ = 0;
  size_t last_read_ = 0;
  std::string buffer_;
};

// The training or the evaluation data on its way.
struct TabularSet {
  std::string where;
  const google::protobuf::RepeatedPtrField<std::string>& patterns;
  std::vector<Cache::Source> sources;
  std::unique_ptr<CachedSamples> samples;

  std::string Files() const {
    return fmt::format("{}: {}", where, Excerpt(fmt::format("{}", fmt::join(patterns, ", "))));
  }
};

Status LoadSets(const Cache& cache, int64_t width, std::span<TabularSet> sets) {
  // A wrong name shows before any long conversion.
  for (TabularSet& set : sets) {
    auto sources = IdentifySources(cache, set.patterns);
    if (!sources.ok()) return sources.status().Within(set.where);
    set.sources = *std::move(sources);
  }
  // Workers that start together share out the files, since none waits in this pass.
  for (const TabularSet& set : sets) {
    for (const Cache::Source& source : set.sources) {
      PAWL_RETURN_IF_ERROR(cache.Prepare(source).Within(set.where));
    }
  }
  for (TabularSet& set : sets) {
    set.samples = std::make_unique<CachedSamples>(cache, width);
    for (const Cache::Source& source : set.sources) {
      PAWL_RETURN_IF_ERROR(set.samples->Add(source).Within(set.where));
    }
    if (set.samples->size() == 0) return Status::BadInput(set.Files() + ": there are no samples");
  }
  cache.RemoveDrafts();
  return {};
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

}  // namespace

Result<Dataset> LoadTabular(const LoadedJob& job, const LoadOptions& options) {
  const proto::DataSettings& data = job.settings.data();
  const Cache cache(Path(job.settings.run().dir()) / "cache", TextFormat::ForTraining(job.settings),
                    FromSeconds(job.settings.faults().heartbeat_timeout()), options);
  std::vector<TabularSet> sets;
  sets.push_back({job.Where("data.train"), data.train()});
  if (!data.eval().empty()) sets.push_back({job.Where("data.eval"), data.eval()});
  PAWL_RETURN_IF_ERROR(LoadSets(cache, data.numeric_size(), sets));

  const CachedSamples& train = *sets[0].samples;
  if (!data.positive().empty() && train.largest_label() == 0) {
    return Status::BadInput(fmt::format("{}: no sample of data.train has one of these labels",
                                        job.Where("data.positive")));
  }
  Dataset dataset = {.classes = std::max(2, train.largest_label() + 1),
                     .moments = train.moments(),
                     .version = train.contents().Hex()};
  LogMissingNumbers(data, train, options);
  if (sets.size() > 1) {
    const int32_t largest = sets[1].samples->largest_label();
    if (largest >= dataset.classes) {
      return Status::BadInput(fmt::format("{}: there is a label {}, and data.train has 0 to {}",
                                          sets[1].Files(), largest, dataset.classes - 1));
    }
    if (largest == 0) options.log("warning: every sample of data.eval is of class 0");
    dataset.eval = std::move(sets[1].samples);
  }
  dataset.train = std::move(sets[0].samples);
  return dataset;
}

}  // namespace pawl
