#ifndef PAWL_TESTS_UNIT_WORKER_MLP_PROBLEM_H_
#define PAWL_TESTS_UNIT_WORKER_MLP_PROBLEM_H_

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "common/base/random.h"
#include "worker/models/mlp.h"

namespace pawl {

using TensorValues = std::vector<std::vector<float>>;

// Equal bits, NaN included.
inline bool SameBits(const TensorValues& a, const TensorValues& b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    return std::ranges::equal(std::as_bytes(std::span(x)), std::as_bytes(std::span(y)));
  });
}

// Gives the samples weights, of which the second is 0.
template <typename Problem>
Problem Weighted(Problem problem) {
  Random random(1);
  for (size_t i = 0; i < problem.batch.labels.size(); ++i) {
    problem.batch.weights.push_back(i == 1 ? 0 : 9 * random.Uniform());
  }
  return problem;
}

// Gives the samples targets in place of classes.
template <typename Problem>
Problem Regression(Problem problem) {
  Random random(2);
  for (int32_t& label : problem.batch.labels) {
    label = 0;
    problem.batch.targets.push_back(2 * random.Uniform() - 1);
  }
  return problem;
}

// What a sample counts for in the mean.
inline double ShareOf(const Batch& batch, size_t sample) {
  if (batch.weights.empty()) return 1.0 / batch.labels.size();
  return batch.weights[sample] / std::accumulate(batch.weights.begin(), batch.weights.end(), 0.0);
}

// Random weights and a random batch for a model of some widths, on any device.
struct MlpProblem {
  struct Answer {
    Score score;
    TensorValues gradients;
  };

  MlpProblem(std::vector<int64_t> layer_widths, int64_t rows, uint64_t seed = 0)
      : widths(std::move(layer_widths)) {
    Random random(rows + (seed << 32));
    const auto values = [&](int64_t count, double bound) {
      std::vector<float> result(count);
      for (float& value : result) value = (2 * random.Uniform() - 1) * bound;
      return result;
    };
    for (size_t k = 0; k + 1 < widths.size(); ++k) {
      weights.push_back(values(widths[k + 1] * widths[k], 2 / std::sqrt(widths[k])));
      weights.push_back(values(widths[k + 1], 0.5));
    }
    batch.features = values(rows * widths[0], 1);
    for (int64_t r = 0; r < rows; ++r) batch.labels.push_back(random.Below(widths.back()));
  }

  std::vector<std::span<const float>> WeightSpans() const {
    return {weights.begin(), weights.end()};
  }

  // The gradients start as NaN, so that an element that is read first or never written shows.
  Result<Answer> Solve(Device& device) const {
    TensorValues gradients;
    for (const auto& tensor : weights) gradients.emplace_back(tensor.size(), NAN);
    const std::vector<std::span<float>> spans(gradients.begin(), gradients.end());
    PAWL_ASSIGN_OR_RETURN(const Score score,
                          Mlp(device, widths).Differentiate(WeightSpans(), batch, spans));
    return Answer{score, std::move(gradients)};
  }

  std::vector<int64_t> widths;
  TensorValues weights;
  Batch batch;
};

}  // namespace pawl

#endif  // PAWL_TESTS_UNIT_WORKER_MLP_PROBLEM_H_
