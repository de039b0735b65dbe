#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "tests/unit/worker/deep_fm_problem.h"
#include "worker/device/cpu/cpu_device.h"

namespace pawl {
namespace {

using WideValues = std::vector<std::vector<double>>;

// By the definition, with every pair of entries written out, but for those of one list.
double PlainLogit(const DeepFmProblem& problem, const WideValues& weights, size_t sample) {
  const DeepFm::Shape& shape = problem.shape;
  const Batch& batch = problem.batch;
  const int64_t first = batch.starts[sample];
  const auto field = [&](int64_t e) { return batch.fields.empty() ? e - first : batch.fields[e]; };
  double logit = weights[0][0];
  std::vector<double> input(shape.width + std::max<int64_t>(1, shape.fields) * shape.dim);
  for (int64_t c = 0; c < shape.width; ++c) {
    input[c] = batch.features[sample * shape.width + c];
    logit += input[c] * weights[1][c];
  }
  for (int64_t e = first; e < batch.starts[sample + 1]; ++e) {
    logit += batch.values[e] * weights.end()[-2][e];
    for (int64_t d = 0; d < shape.dim; ++d) {
      const auto term = [&](int64_t i) {
        return batch.values[i] * weights.back()[i * shape.dim + d];
      };
      for (int64_t other = first; other < e; ++other) {
        if (field(other) != field(e)) logit += term(e) * term(other);
      }
      input[shape.width + (shape.fields > 0 ? field(e) : 0) * shape.dim + d] += term(e);
    }
  }
  for (size_t t = shape.width > 0 ? 2 : 1; t + 2 < weights.size(); t += 2) {
    std::vector<double> output(weights[t].size() / input.size());
    for (size_t i = 0; i < weights[t].size(); ++i) {
      output[i / input.size()] += weights[t][i] * input[i % input.size()];
    }
    if (t + 3 == weights.size()) return logit + output[0];
    for (size_t i = 0; i < output.size(); ++i)
      output[i] = std::max(0.0, output[i] + weights[t + 1][i]);
    input = output;
  }
  return logit;
}

Score PlainScore(const DeepFmProblem& problem, const WideValues& weights) {
  Score score;
  const std::vector<int32_t>& labels = problem.batch.labels;
  for (size_t i = 0; i < labels.size(); ++i) {
    const double output = PlainLogit(problem, weights, i);
    const double share = ShareOf(problem.batch, i);
    if (!problem.batch.targets.empty()) {
      score.loss += share * std::pow(output - problem.batch.targets[i], 2);
      continue;
    }
    const double margin = output * (labels[i] == 1 ? 1 : -1);
    score.loss += share * std::log1p(std::exp(-margin));
    score.accuracy += margin > 0 ? share : 0;
  }
  return score;
}

void ExpectFollowsTheDefinition(const DeepFmProblem& problem, Device& device) {
  const MlpProblem::Answer answer = *problem.Solve(device);
  WideValues weights;
  for (const auto& tensor : problem.weights) weights.emplace_back(tensor.begin(), tensor.end());
  EXPECT_NEAR(answer.score.loss, PlainScore(problem, weights).loss, 1e-6);
  EXPECT_NEAR(answer.score.accuracy, PlainScore(problem, weights).accuracy, 1e-12);
  constexpr double kNudge = 1e-6;
  for (size_t t = 0; t < weights.size(); ++t) {
    for (size_t i = 0; i < weights[t].size(); ++i) {
      weights[t][i] += kNudge;
      const double above = PlainScore(problem, weights).loss;
      weights[t][i] = problem.weights[t][i] - kNudge;
      const double below = PlainScore(problem, weights).loss;
      weights[t][i] = problem.weights[t][i];
      EXPECT_NEAR(answer.gradients[t][i], (above - below) / (2 * kNudge), 1e-6) << t << ", " << i;
    }
  }
}

TEST(DeepFm, LossAndGradientsFollowTheDefinition) {
  HostDevice host;
  for (const DeepFm::Shape& shape : DeepFmShapes()) {
    ExpectFollowsTheDefinition(DeepFmProblem(shape, 5), *OpenCpuDevice());
    ExpectFollowsTheDefinition(DeepFmProblem(shape, 1, 0), host);
  }
}

TEST(DeepFm, SoDoThoseWithListsWeightsAndTargets) {
  const auto device = OpenCpuDevice();
  for (const DeepFm::Shape& shape : DeepFmShapes()) {
    const DeepFmProblem problem(shape, 6);
    ExpectFollowsTheDefinition(problem.WithLists(), *device);
    ExpectFollowsTheDefinition(problem.WithLists(0), *device);
    ExpectFollowsTheDefinition(Weighted(problem), *device);
    ExpectFollowsTheDefinition(Regression(problem), *device);
    ExpectFollowsTheDefinition(Weighted(Regression(problem.WithLists())), *device);
  }
}

TEST(DeepFm, SamplesOfWeightZeroAddNothing) {
  HostDevice device;
  DeepFmProblem problem = Regression(DeepFmProblem(DeepFmShapes()[3], 2));
  problem.batch.targets[0] = 3e38f;  // Its loss is infinite.
  problem.batch.weights = {0, 0};
  const MlpProblem::Answer answer = *problem.Solve(device);
  EXPECT_EQ(answer.score.loss, 0);
  for (const auto& gradient : answer.gradients) {
    EXPECT_EQ(gradient, std::vector<float>(gradient.size()));
  }
}

TEST(DeepFm, HugeLogitsDoNotOverflowAndNanShows) {
  HostDevice device;
  DeepFmProblem problem({}, 2, 0);
  problem.batch.labels = {0, 1};
  for (const float bias : {-1e4f, 1e4f}) {
    problem.weights[0] = {bias};
    const MlpProblem::Answer answer = *problem.Solve(device);
    EXPECT_EQ(answer.score.loss, 5000);
    EXPECT_EQ(answer.gradients[0][0], bias > 0 ? 0.5 : -0.5);
  }
  problem.weights[0] = {NAN};
  const MlpProblem::Answer answer = *problem.Solve(device);
  EXPECT_TRUE(std::isnan(answer.score.loss) && std::isnan(answer.gradients[0][0]));
  EXPECT_EQ(answer.score.accuracy, 0);
}

TEST(DeepFm, AGradientDoesNotDependOnEarlierWork) {
  const auto device = OpenCpuDevice();
  for (const DeepFm::Shape& shape : DeepFmShapes()) {
    const DeepFmProblem problem(shape, 9);
    const TensorValues fresh = problem.Solve(*OpenCpuDevice())->gradients;
    DeepFmProblem poisoned(shape, 30);
    for (auto& tensor : poisoned.weights) std::ranges::fill(tensor, NAN);
    ASSERT_TRUE(poisoned.Solve(*device).ok());
    EXPECT_TRUE(SameBits(problem.Solve(*device)->gradients, fresh));
  }
}

}  // namespace
}  // namespace pawl
