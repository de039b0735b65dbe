#include "worker/models/scaling.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <limits>

namespace pawl {
namespace {

InitialTensor ExactFloats(std::string name, const std::vector<float>& values) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(values.data());
  return {std::move(name), {values.size()}, {bytes, bytes + values.size() * sizeof(float)}, "F32"};
}

void ReadExactFloats(std::span<const float> bytes, std::vector<float>& values) {
  CHECK_EQ(bytes.size(), values.size() * sizeof(float));
  std::ranges::transform(bytes, reinterpret_cast<uint8_t*>(values.data()),
                         [](float byte) { return static_cast<uint8_t>(byte); });
}

}  // namespace

Scaling::Scaling(const proto::DataSettings& data)
    : width_(data.numeric_size()),
      transform_(data.numeric_transform()),
      means_(width_),
      deviations_(width_) {}

std::vector<InitialTensor> Scaling::Initialize(std::span<const Moments> moments) const {
  if (tensors() == 0) return {};
  CHECK_EQ(moments.size(), width_);
  std::vector<float> means;
  std::vector<float> deviations;
  for (const Moments& column : moments) {
    means.push_back(column.Mean());
    deviations.push_back(column.Deviation());
  }
  return {ExactFloats("numeric.mean", means), ExactFloats("numeric.std", deviations)};
}

void Scaling::Apply(Weights statistics, std::span<float> features) {
  if (width_ == 0) return;
  if (transform_ == kStandardize) {
    ReadExactFloats(statistics[0], means_);
    ReadExactFloats(statistics[1], deviations_);
  }
  constexpr double kLargest = std::numeric_limits<float>::max();
  for (size_t row = 0; row < features.size(); row += width_) {
    for (size_t column = 0; column < width_; ++column) {
      double value = features[row + column];
      if (std::isnan(value)) {
        value = 0;
      } else if (transform_ == kStandardize) {
        value = std::clamp((value - means_[column]) / deviations_[column], -kLargest, kLargest);
      } else if (transform_ == proto::DataSettings::LOG1P) {
        value = std::copysign(std::log1p(std::abs(value)), value);
      }
      features[row + column] = static_cast<float>(value);
    }
  }
}

}  // namespace pawl
