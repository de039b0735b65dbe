#include "worker/data/dataset.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "common/device/device.h"
#include "worker/data/idx/idx.h"
#include "worker/data/samples/sequence_hash.h"
#include "worker/data/source/parallel_load.h"
#include "worker/data/source/stamp.h"

namespace pawl {
namespace {

// The two files of the training or the evaluation samples, and what has been read from them.
struct IdxPair {
  std::string key;  // Of the features. That of the labels adds "_labels".
  std::string features_path;
  std::string labels_path;
  std::optional<IdxArray> features;
  std::vector<int32_t> labels;

  std::string FeaturesWhere(const LoadedJob& job) const {
    return fmt::format("{}: {}", job.Where(key), features_path);
  }
  std::string LabelsWhere(const LoadedJob& job) const {
    return fmt::format("{}: {}", job.Where(key + "_labels"), labels_path);
  }
  std::string SwapHint() const { return fmt::format("are {0} and {0}_labels swapped?", key); }
  std::string SampleShape() const {
    return fmt::format("({})", fmt::join(std::span(features->shape()).subspan(1), ", "));
  }
};

Status TakeFeatures(IdxArray array, IdxPair& pair) {
  if (array.shape().size() == 1) {
    return Status::BadInput("it has one dimension, as a file of labels does; " + pair.SwapHint());
  }
  const uint64_t width = array.values_per_sample();
  if (width > kMaxMatrixDimension) {
    return Status::BadInput(
        fmt::format("its samples have {} values, and the limit is {}", width, kMaxMatrixDimension));
  }
  if (array.type() == IdxArray::Type::kFloat32 || array.type() == IdxArray::Type::kFloat64) {
    for (uint64_t i = 0; i < array.samples() * width; ++i) {
      if (std::isfinite(static_cast<float>(array.At(i)))) continue;
      return Status::BadInput(fmt::format("sample {} holds {}, which is not a finite 32-bit float",
                                          i / width, array.At(i)));
    }
  }
  pair.features = std::move(array);
  return {};
}

Status TakeLabels(const IdxArray& array, IdxPair& pair) {
  if (array.values_per_sample() != 1) {
    return Status::BadInput(fmt::format("it has {} values for each sample, and labels have one; {}",
                                        array.values_per_sample(), pair.SwapHint()));
  }
  pair.labels.resize(array.samples());
  for (uint64_t i = 0; i < array.samples(); ++i) {
    const double label = array.At(i);
    if (!(label >= 0 && label < kMaxClasses && label == std::floor(label))) {
      return Status::BadInput(fmt::format("sample {} has label {}, not a whole number from 0 to {}",
                                          i, label, kMaxClasses - 1));
    }
    pair.labels[i] = static_cast<int32_t>(label);
  }
  return {};
}

Status ReadIdxPairs(const LoadedJob& job, std::span<IdxPair> pairs, const LoadOptions& options) {
  std::vector<FileLoad> files;
  for (IdxPair& pair : pairs) {
    files.push_back({pair.FeaturesWhere(job), pair.features_path,
                     [&pair](ByteStream& stream, const auto& cancelled) -> Status {
                       PAWL_ASSIGN_OR_RETURN(IdxArray array, IdxArray::Read(stream, cancelled));
                       return TakeFeatures(std::move(array), pair);
                     }});
    files.push_back({pair.LabelsWhere(job), pair.labels_path,
                     [&pair](ByteStream& stream, const auto& cancelled) -> Status {
                       PAWL_ASSIGN_OR_RETURN(IdxArray array, IdxArray::Read(stream, cancelled));
                       return TakeLabels(array, pair);
                     }});
  }
  PAWL_RETURN_IF_ERROR(LoadInParallel(files, options));
  for (const IdxPair& pair : pairs) {
    if (pair.labels.size() == pair.features->samples()) continue;
    return Status::BadInput(fmt::format("{}: it has {} labels, and {} has {} samples",
                                        pair.LabelsWhere(job), pair.labels.size(),
                                        pair.features_path, pair.features->samples()));
  }
  return {};
}

Status CheckEvalFitsTrain(const LoadedJob& job, const IdxPair& eval, const IdxPair& train,
                          int32_t classes) {
  if (eval.features->values_per_sample() != train.features->values_per_sample()) {
    return Status::BadInput(fmt::format("{}: its samples have shape {}, and those of {} have {}",
                                        eval.FeaturesWhere(job), eval.SampleShape(),
                                        train.features_path, train.SampleShape()));
  }
  for (size_t i = 0; i < eval.labels.size(); ++i) {
    if (eval.labels[i] < classes) continue;
    return Status::BadInput(fmt::format("{}: sample {} has label {}, and {} has classes 0 to {}",
                                        eval.LabelsWhere(job), i, eval.labels[i], train.labels_path,
                                        classes - 1));
  }
  return {};
}

// Of the values as a model gets them, so the type that stores them does not matter.
Result<std::string> HashIdxPair(const IdxPair& pair, const LoadOptions& options) {
  constexpr uint64_t kSamplesBetweenChecks = 1024;
  SequenceHash hash;
  std::vector<float> sample(1 + pair.features->values_per_sample());
  for (uint64_t i = 0; i < pair.labels.size(); ++i) {
    if ((i + 1) % kSamplesBetweenChecks == 0 && options.interrupted()) {
      return Status::Cancelled("interrupted while loading the data");
    }
    sample[0] = static_cast<float>(pair.labels[i]);  // Exact below kMaxClasses.
    pair.features->DecodeSample(i, &sample[1]);
    hash.Add(std::string_view(reinterpret_cast<const char*>(sample.data()),
                              sample.size() * sizeof(float)));
  }
  return hash.Hex();
}

proto::DataFile DescribeFile(const std::string& path) {
  proto::DataFile file;
  file.set_path(path);
  if (const Result<FileStamp> stamp = FileStamp::Of(path); stamp.ok()) {
    file.set_bytes(stamp->bytes);
    file.set_modified(stamp->modified);
  }
  return file;
}

class SamplesInMemory final : public Samples {
 public:
  explicit SamplesInMemory(IdxPair& pair)
      : features_(*std::move(pair.features)), labels_(std::move(pair.labels)) {}

  uint64_t size() const override { return labels_.size(); }
  int64_t width() const override { return static_cast<int64_t>(features_.values_per_sample()); }

 private:
  Status Fetch(std::span<const int64_t> indices, Batch& batch) override {
    constexpr size_t kPrefetchAhead = 2;
    batch.features.resize(indices.size() * width());
    batch.labels.resize(indices.size());
    for (size_t i = 0; i < indices.size(); ++i) {
      if (i + kPrefetchAhead < indices.size()) features_.Prefetch(indices[i + kPrefetchAhead]);
      features_.DecodeSample(indices[i], &batch.features[i * width()]);
      batch.labels[i] = labels_[indices[i]];
    }
    return {};
  }

  const IdxArray features_;
  const std::vector<int32_t> labels_;
};

}  // namespace

Result<Dataset> LoadIdx(const LoadedJob& job, const LoadOptions& options) {
  const proto::DataSettings& data = job.settings.data();
  const bool has_eval = !data.eval().empty();
  // CheckJob has seen to it that each key names one file, and has its labels.
  std::vector<IdxPair> pairs;
  pairs.push_back({"data.train", data.train(0), data.train_labels()});
  if (has_eval) pairs.push_back({"data.eval", data.eval(0), data.eval_labels()});
  IdxPair& train = pairs[0];
  std::vector files = {DescribeFile(train.features_path), DescribeFile(train.labels_path)};
  PAWL_RETURN_IF_ERROR(ReadIdxPairs(job, pairs, options));

  const int32_t classes = std::max(2, std::ranges::max(train.labels) + 1);
  std::unique_ptr<Samples> eval;
  if (has_eval) {
    PAWL_RETURN_IF_ERROR(CheckEvalFitsTrain(job, pairs[1], train, classes));
    eval = std::make_unique<SamplesInMemory>(pairs[1]);
  }
  PAWL_ASSIGN_OR_RETURN(std::string version, HashIdxPair(train, options));
  return Dataset{.train = std::make_unique<SamplesInMemory>(train),
                 .eval = std::move(eval),
                 .classes = classes,
                 .version = std::move(version),
                 .files = std::move(files)};
}

}  // namespace pawl
