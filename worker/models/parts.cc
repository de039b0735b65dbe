#include "worker/models/parts.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "common/base/random.h"

namespace pawl {
namespace {

// Keeps initial weights apart from other uses of run.seed. It spells "weights".
constexpr uint64_t kInitialWeightsStream = 0x77656967687473;

std::vector<float> UniformValues(uint64_t count, double bound, uint64_t seed) {
  Random random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>((2 * random.Uniform() - 1) * bound);
  return values;
}

}  // namespace

std::vector<InitialTensor> InitialLayers(std::span<const int64_t> widths, uint64_t seed) {
  seed = DeriveSeed(seed, kInitialWeightsStream);
  std::vector<InitialTensor> tensors;
  for (size_t k = 0; k + 1 < widths.size(); ++k) {
    const uint64_t in = widths[k];
    const uint64_t out = widths[k + 1];
    const double bound = 1 / std::sqrt(static_cast<double>(in));
    tensors.push_back({fmt::format("layers.{}.weight", k),
                       {out, in},
                       UniformValues(out * in, bound, DeriveSeed(seed, 2 * k))});
    tensors.push_back({fmt::format("layers.{}.bias", k),
                       {out},
                       UniformValues(out, bound, DeriveSeed(seed, 2 * k + 1))});
  }
  return tensors;
}

Score MeanScore(std::span<const float> scores) {
  const int64_t rows = std::ssize(scores) / 2;
  const auto middle = scores.begin() + rows;
  return {.loss = std::accumulate(scores.begin(), middle, 0.0) / rows,
          .accuracy = std::accumulate(middle, scores.end(), 0.0) / rows};
}

}  // namespace pawl
