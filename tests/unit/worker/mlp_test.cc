#include "worker/models/mlp.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "tests/unit/worker/mlp_problem.h"
#include "worker/device/cpu/cpu_device.h"

namespace pawl {
namespace {

using WideValues = std::vector<std::vector<double>>;

// The model's definition in f64, one sample at a time, sharing no code with the product.
Score ReferenceScore(const MlpProblem& problem, const WideValues& weights) {
  const Batch& batch = problem.batch;
  const size_t rows = batch.labels.size();
  Score mean;
  for (size_t r = 0; r < rows; ++r) {
    const auto first = batch.features.begin() + r * problem.widths[0];
    std::vector<double> x(first, first + problem.widths[0]);
    for (size_t t = 0; t < weights.size(); t += 2) {
      std::vector<double> y = weights[t + 1];
      for (size_t o = 0; o < y.size(); ++o) {
        y[o] = std::inner_product(x.begin(), x.end(), &weights[t][o * x.size()], y[o]);
        if (t + 2 < weights.size()) y[o] = std::max(y[o], 0.0);
      }
      x = y;
    }
    const double share = ShareOf(batch, r);
    if (!batch.targets.empty()) {
      mean.loss += share * std::pow(x[0] - batch.targets[r], 2);
      continue;
    }
    double sum = 0;
    for (const double logit : x) sum += std::exp(logit);
    mean.loss += share * (std::log(sum) - x[batch.labels[r]]);
    if (std::ranges::max_element(x) - x.begin() == batch.labels[r]) mean.accuracy += share;
  }
  return mean;
}

class MlpTest : public testing::Test {
 protected:
  std::unique_ptr<Device> device_ = OpenCpuDevice();
};

TEST_F(MlpTest, GradientsAgreeWithFiniteDifferences) {
  for (const MlpProblem& problem :
       {MlpProblem({5, 3}, 7), MlpProblem({1, 2}, 1), MlpProblem({6, 9, 4}, 5),
        MlpProblem({7, 17, 1, 5, 3}, 13), MlpProblem({4, 8, 8, 2}, 1),
        Weighted(MlpProblem({6, 9, 4}, 5)), Regression(MlpProblem({5, 1}, 7)),
        Weighted(Regression(MlpProblem({6, 9, 1}, 5)))}) {
    SCOPED_TRACE(testing::PrintToString(problem.widths));
    const MlpProblem::Answer answer = *problem.Solve(*device_);
    WideValues weights;
    for (const auto& tensor : problem.weights) weights.emplace_back(tensor.begin(), tensor.end());
    const Score expected = ReferenceScore(problem, weights);
    EXPECT_NEAR(answer.score.loss, expected.loss, 1e-6);
    EXPECT_NEAR(answer.score.accuracy, expected.accuracy, 1e-12);
    for (size_t t = 0; t < weights.size(); ++t) {
      double largest = 0;
      for (size_t i = 0; i < weights[t].size(); ++i) {
        constexpr double kStep = 1e-6;
        weights[t][i] = problem.weights[t][i] + kStep;
        const double above = ReferenceScore(problem, weights).loss;
        weights[t][i] = problem.weights[t][i] - kStep;
        const double slope = (above - ReferenceScore(problem, weights).loss) / (2 * kStep);
        weights[t][i] = problem.weights[t][i];
        ASSERT_NEAR(answer.gradients[t][i], slope, 1e-6) << "tensor " << t << ", element " << i;
        largest = std::max(largest, std::abs(slope));
      }
      EXPECT_GT(largest, 1e-4) << "tensor " << t << " is cut off by dead units";
    }
  }
}

TEST_F(MlpTest, ReportsEachGradientOnceItIsFinalAndBeforeTheLayersBelow) {
  const MlpProblem problem({6, 9, 8, 4}, 5);
  const TensorValues expected = problem.Solve(*device_)->gradients;
  TensorValues gradients;
  for (const auto& tensor : expected) gradients.emplace_back(tensor.size(), NAN);
  const std::vector<std::span<float>> spans(gradients.begin(), gradients.end());
  std::vector<size_t> order;
  const auto ready = [&](size_t t) {
    order.push_back(t);
    EXPECT_EQ(gradients[t], expected[t]) << t;
    EXPECT_TRUE(t == 0 || std::isnan(gradients[t - 1][0])) << t;
    // The client may change a gradient that it has been given.
    std::ranges::fill(gradients[t], NAN);
  };
  Mlp model(*device_, problem.widths);
  ASSERT_TRUE(model.Differentiate(problem.WeightSpans(), problem.batch, spans, ready).ok());
  EXPECT_EQ(order, (std::vector<size_t>{5, 4, 3, 2, 1, 0}));
}

TEST_F(MlpTest, EvaluationScoresAsTrainingDoes) {
  const MlpProblem problem({6, 9, 4}, 50);
  const Score score = *Mlp(*device_, problem.widths).Evaluate(problem.WeightSpans(), problem.batch);
  EXPECT_EQ(score.loss, problem.Solve(*device_)->score.loss);
  EXPECT_EQ(score.accuracy, problem.Solve(*device_)->score.accuracy);
}

TEST_F(MlpTest, AGradientDoesNotDependOnEarlierWork) {
  const MlpProblem problem({70, 33, 10}, 37);
  const TensorValues fresh = problem.Solve(*device_)->gradients;
  MlpProblem poisoned({90, 65, 40, 11}, 200);
  std::ranges::fill(poisoned.batch.features, NAN);
  ASSERT_TRUE(poisoned.Solve(*device_).ok());
  EXPECT_TRUE(SameBits(problem.Solve(*device_)->gradients, fresh));
}

TEST_F(MlpTest, NanInAnyTensorReachesTheLossAndTheGradient) {
  for (size_t t = 0; t < 6; ++t) {
    MlpProblem problem({6, 9, 8, 4}, 5);
    problem.weights[t][1] = NAN;
    const MlpProblem::Answer answer = *problem.Solve(*device_);
    EXPECT_TRUE(std::isnan(answer.score.loss)) << t;
    EXPECT_EQ(answer.score.accuracy, 0) << t;
    EXPECT_TRUE(std::isnan(answer.gradients[t][1])) << t;
  }
}

TEST_F(MlpTest, HugeLogitsDoNotOverflow) {
  MlpProblem problem({1, 2}, 1);
  problem.weights = {{0, 0}, {5000, 3000}};
  problem.batch.labels = {1};
  const MlpProblem::Answer answer = *problem.Solve(*device_);
  EXPECT_EQ(answer.score.loss, 2000);
  EXPECT_EQ(answer.gradients[1], (std::vector<float>{1, -1}));
}

TEST_F(MlpTest, InitialWeightsAreSeededAndUniformWithinTorchsBound) {
  const Mlp model(*device_, {400, 100, 100});
  const std::vector<InitialTensor> tensors = model.Initialize(7);
  const struct {
    const char* name;
    std::vector<uint64_t> shape;
    double bound;
  } expected[] = {{"layers.0.weight", {100, 400}, 0.05},
                  {"layers.0.bias", {100}, 0.05},
                  {"layers.1.weight", {100, 100}, 0.1},
                  {"layers.1.bias", {100}, 0.1}};
  ASSERT_EQ(tensors.size(), std::size(expected));
  for (size_t t = 0; t < tensors.size(); ++t) {
    const std::vector<float>& values = tensors[t].values;
    const double bound = expected[t].bound;
    EXPECT_EQ(tensors[t].name, expected[t].name);
    EXPECT_EQ(tensors[t].shape, expected[t].shape);
    EXPECT_NEAR(std::ranges::max(values), 0.95 * bound, 0.0501 * bound);
    EXPECT_NEAR(std::ranges::min(values), -0.95 * bound, 0.0501 * bound);
    const double power = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    EXPECT_NEAR(power / values.size() / (bound * bound / 3), 1, 4 / std::sqrt(values.size()));
    EXPECT_EQ(model.Initialize(7)[t].values, values);
    EXPECT_NE(model.Initialize(8)[t].values, values);
  }
}

TEST(LayerWidths, FollowTheJobAndRefuseAHugeModel) {
  LoadedJob job;
  proto::ModelSettings& model = *job.settings.mutable_model();
  model.set_kind(proto::ModelSettings::LINEAR);
  EXPECT_EQ(*LayerWidths(job, 5, 3), (std::vector<int64_t>{5, 3}));
  model.set_kind(proto::ModelSettings::MLP);
  model.add_hidden(1 << 24);
  EXPECT_EQ(*LayerWidths(job, 5, 3), (std::vector<int64_t>{5, 1 << 24, 3}));
  model.add_hidden(1 << 24);
  EXPECT_EQ(LayerWidths(job, 5, 3).status().code(), Status::Code::kBadInput);
}

}  // namespace
}  // namespace pawl
