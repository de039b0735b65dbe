// The CUDA device against the CPU device. This file is built twice: for the stand-in, and for a
// real GPU.

#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <iostream>

#include "cuda/cuda_device.h"
#include "cuda/kernels.h"
#include "tests/cuda/client_memory.h"
#include "tests/unit/worker/deep_fm_problem.h"
#include "tests/unit/worker/mlp_problem.h"
#include "worker/device/cpu/cpu_device.h"

namespace pawl {
namespace {

// `tolerance` is a share of each tensor's largest value. NaN is close to nothing.
void ExpectClose(const TensorValues& actual, const TensorValues& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t t = 0; t < expected.size(); ++t) {
    double largest = 0;
    for (const float value : expected[t]) largest = std::max<double>(largest, std::abs(value));
    const auto close = [&](float a, float b) { return std::abs(a - b) <= tolerance * largest; };
    const auto [got, wanted] = std::ranges::mismatch(actual[t], expected[t], close);
    ASSERT_TRUE(got == actual[t].end() && wanted == expected[t].end())
        << "tensor " << t << ", element " << got - actual[t].begin() << ": " << *got << " for "
        << *wanted;
  }
}

class CudaComparison : public testing::Test {
 protected:
  void SetUp() override {
    auto device =
        OpenCudaDevice(0, {.log = [](std::string_view line) { std::cerr << line << "\n"; }});
    if (device.status().code() == Status::Code::kNotFound &&
        std::getenv("PAWL_REQUIRE_GPU") == nullptr) {
      GTEST_SKIP() << "no usable GPU: " << device.status().message();
    }
    ASSERT_TRUE(device.ok()) << device.status().message();
    gpu_ = *std::move(device);
  }

  template <typename Problem>
  MlpProblem::Answer SolveOnGpu(const Problem& problem) {
    auto answer = problem.Solve(*gpu_);
    EXPECT_TRUE(answer.ok()) << answer.status().message();
    return *std::move(answer);
  }

  void ExpectSameAnswer(const MlpProblem& problem) {
    SCOPED_TRACE(testing::PrintToString(problem.widths) + " with " +
                 std::to_string(problem.batch.labels.size()) + " rows");
    ExpectAsOnCpu(problem);
  }

  template <typename Problem>
  void ExpectAsOnCpu(const Problem& problem) {
    const MlpProblem::Answer actual = SolveOnGpu(problem);
    const MlpProblem::Answer expected = *problem.Solve(*cpu_);
    EXPECT_NEAR(actual.score.loss, expected.score.loss, 1e-5 * expected.score.loss);
    EXPECT_EQ(actual.score.accuracy, expected.score.accuracy);
    // TF32 would be off by about 1e-3.
    ExpectClose(actual.gradients, expected.gradients, 2e-5);
  }

  std::unique_ptr<ClientMemory> memory_;
  std::unique_ptr<Device> gpu_;
  std::unique_ptr<Device> cpu_ = OpenCpuDevice();
};

TEST_F(CudaComparison, ProductsWithEveryTransposition) {
  for (const auto& [rows, columns, depth] : std::vector<std::array<int64_t, 3>>{
           {1, 1, 1}, {1, 7, 3}, {7, 1, 3}, {3, 7, 1}, {5, 5, 5}, {33, 65, 129}}) {
    const MlpProblem factors({depth, columns}, rows);
    for (const int transposed : {0, 1, 2, 3}) {
      const auto multiply = [&, r = rows, c = columns, d = depth](Device& device) {
        std::vector<float> out(r * c, NAN);
        device.Multiply({r, c, d, device.Input(std::span(factors.batch.features)),
                         (transposed & 1) != 0, device.Input(std::span(factors.weights[0])),
                         (transposed & 2) != 0, device.Output(out)});
        EXPECT_TRUE(device.Finish().ok());
        return TensorValues{out};
      };
      ExpectClose(multiply(*gpu_), multiply(*cpu_), 1e-5);
    }
  }
}

TEST_F(CudaComparison, ModelsOfAwkwardShapes) {
  const std::pair<std::vector<int64_t>, int64_t> cases[] = {
      {{1, 2}, 1},         {{5, 3}, 7},       {{3, 1, 2}, 9},           {{31, 33, 32}, 8},
      {{17, 257, 33}, 31}, {{4, 255, 65}, 3}, {{9, 7, 256}, 2},         {{3, 257}, 5},
      {{2, 5, 1000}, 3},   {{2, 3, 2}, 257},  {{784, 256, 128, 10}, 13}};
  for (const auto& [widths, rows] : cases) ExpectSameAnswer(MlpProblem(widths, rows));
}

TEST_F(CudaComparison, MoreWorkThanOneGridCovers) {
  ExpectSameAnswer(MlpProblem({2, 3}, kMaxGridBlocks + 3));
  ExpectSameAnswer(MlpProblem({1, 32 * kMaxGridBlocks + 33, 2}, 9));
}

TEST_F(CudaComparison, LinearAndDeepFmOfEveryShape) {
  for (const DeepFm::Shape& shape : DeepFmShapes()) {
    const DeepFmProblem problem(shape, 7);
    const MlpProblem::Answer first = SolveOnGpu(problem);
    ExpectAsOnCpu(problem);
    ExpectAsOnCpu(DeepFmProblem(shape, 259));
    ExpectAsOnCpu(DeepFmProblem(shape, 1, 0));
    EXPECT_TRUE(SameBits(SolveOnGpu(problem).gradients, first.gradients));
  }
}

TEST_F(CudaComparison, ListsWeightsAndTargets) {
  for (const DeepFm::Shape& shape : DeepFmShapes()) {
    const DeepFmProblem problem(shape, 259);
    ExpectAsOnCpu(Weighted(problem.WithLists()));
    ExpectAsOnCpu(Regression(problem.WithLists(0)));
    ExpectAsOnCpu(Weighted(Regression(problem)));
  }
  ExpectSameAnswer(Weighted(MlpProblem({5, 7, 3}, 259)));
  ExpectSameAnswer(Regression(MlpProblem({5, 1}, 7)));
  ExpectSameAnswer(Weighted(Regression(MlpProblem({5, 7, 1}, 259))));
}

TEST_F(CudaComparison, TiesGoToTheFirstClass) {
  MlpProblem problem({1, 600}, 4);
  problem.weights = {std::vector<float>(600), std::vector<float>(600)};
  for (const int tied : {37, 38, 256, 37 + 256}) problem.weights[1][tied] = 1;
  problem.batch.labels = {37, 37, 37, 256};
  EXPECT_EQ(SolveOnGpu(problem).score.accuracy, 0.75);
  ExpectSameAnswer(problem);
}

TEST_F(CudaComparison, HugeLogitsDoNotOverflow) {
  MlpProblem problem({1, 3}, 2);
  problem.weights[1] = {-5000, -3000, -4000};
  problem.batch.labels = {0, 1};
  ExpectSameAnswer(problem);
  problem.weights[1] = {5000, 3000, 4000};
  ExpectSameAnswer(problem);
}

TEST_F(CudaComparison, NanInAnyTensorReachesTheLossAndTheGradient) {
  for (size_t t = 0; t < 6; ++t) {
    MlpProblem problem({6, 9, 8, 4}, 5);
    problem.weights[t][1] = NAN;
    const MlpProblem::Answer answer = SolveOnGpu(problem);
    EXPECT_TRUE(std::isnan(answer.score.loss)) << t;
    EXPECT_EQ(answer.score.accuracy, 0) << t;
    EXPECT_TRUE(std::isnan(answer.gradients[t][1])) << t;
  }
}

TEST_F(CudaComparison, AGradientDoesNotDependOnEarlierWork) {
  const MlpProblem problem({70, 33, 10}, 37);
  const MlpProblem::Answer fresh = SolveOnGpu(problem);
  MlpProblem poisoned({90, 65, 40, 11}, 50);
  std::ranges::fill(poisoned.batch.features, NAN);
  SolveOnGpu(poisoned);
  EXPECT_EQ(Mlp(*gpu_, problem.widths).Evaluate(problem.WeightSpans(), problem.batch)->loss,
            fresh.score.loss);
  EXPECT_TRUE(SameBits(SolveOnGpu(problem).gradients, fresh.gradients));
}

TEST_F(CudaComparison, PinnedMemoryGivesTheSameBitsAsItsPagesChange) {
  const std::vector<int64_t> widths = {70, 33, 40, 10};
  memory_ = std::make_unique<ClientMemory>(MlpProblem(widths, 1));
  for (uint64_t step = 0; step < 9; ++step) {
    if (step % 3 == 2) {
      memory_->ReplacePages();
      memory_->NewVersion();
    }
    const MlpProblem problem(widths, 5, step);
    const auto pinned = memory_->Solve(problem, *gpu_);
    ASSERT_TRUE(pinned.ok()) << pinned.status().message();
    ExpectClose(pinned->gradients, problem.Solve(*cpu_)->gradients, 2e-5);
    EXPECT_TRUE(SameBits(pinned->gradients, SolveOnGpu(problem).gradients)) << step;
  }
}

}  // namespace
}  // namespace pawl
