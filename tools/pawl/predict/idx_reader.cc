#include "tools/pawl/predict/idx_reader.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "common/program/program.h"
#include "worker/data/idx/idx.h"

namespace pawl {
namespace {

Result<IdxArray> ReadIdxArray(const Path& path) {
  const auto go_on = [] { return StopSignal() == 0 ? Status() : Status::Cancelled("interrupted"); };
  PAWL_ASSIGN_OR_RETURN(const auto stream, path == "-" ? ByteStream::OpenStandardInput(go_on)
                                                       : ByteStream::OpenFile(path));
  return IdxArray::Read(*stream, [] { return StopSignal() != 0; });
}

Result<std::vector<int32_t>> ReadIdxLabels(const Path& path, uint64_t samples, int32_t classes) {
  PAWL_ASSIGN_OR_RETURN(const IdxArray array, ReadIdxArray(path));
  if (array.values_per_sample() != 1 || array.samples() != samples) {
    return Status::BadInput(
        fmt::format("it has {} values, and must have a label for each of {} samples",
                    array.samples() * array.values_per_sample(), samples));
  }
  std::vector<int32_t> labels(samples);
  for (uint64_t i = 0; i < samples; ++i) {
    const double label = array.At(i);
    if (!(label >= 0 && label < classes && label == std::floor(label))) {
      return Status::BadInput(fmt::format(
          "sample {} has label {}, and the model has classes 0 to {}", i, label, classes - 1));
    }
    labels[i] = static_cast<int32_t>(label);
  }
  return labels;
}

class IdxSampleReader final : public SampleReader {
 public:
  IdxSampleReader(std::string name, IdxArray features, std::vector<int32_t> labels)
      : name_(std::move(name)), features_(std::move(features)), labels_(std::move(labels)) {}

  Result<bool> Append(Batch& batch) override {
    if (next_ == features_.samples()) return false;
    const uint64_t sample = next_++;
    batch.labels.push_back(labels_.empty() ? 0 : labels_[sample]);
    batch.features.resize(batch.features.size() + features_.values_per_sample());
    const std::span<float> values = std::span(batch.features).last(features_.values_per_sample());
    features_.DecodeSample(sample, values.data());
    if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return true;
    return Status::BadInput(
        fmt::format("{}: sample {} holds what is not a finite 32-bit float", name_, sample));
  }

 private:
  const std::string name_;
  const IdxArray features_;
  const std::vector<int32_t> labels_;  // Empty if they are not read.
  uint64_t next_ = 0;
};

}  // namespace

Result<std::unique_ptr<SampleReader>> OpenIdxSamples(const Path& path, const SampleFormat& format,
                                                     uint64_t width) {
  const std::string name = path == "-" ? "standard input" : path.string();
  if (!format.keep.empty()) return Status::BadInput(name + ": idx has no columns to keep");
  Result<IdxArray> features = ReadIdxArray(path);
  if (!features.ok()) return features.status().Within(name);
  if (features->values_per_sample() != width) {
    return Status::BadInput(fmt::format("{}: its samples have {} values, and the model takes {}",
                                        name, features->values_per_sample(), width));
  }
  std::vector<int32_t> labels;
  if (format.labelled) {
    auto read = ReadIdxLabels(format.data.eval_labels(), features->samples(), format.classes);
    if (!read.ok()) return read.status().Within(format.data.eval_labels());
    labels = *std::move(read);
  }
  return std::unique_ptr<SampleReader>(
      std::make_unique<IdxSampleReader>(name, *std::move(features), std::move(labels)));
}

}  // namespace pawl
