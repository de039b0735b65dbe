#include <gtest/gtest.h>

#include <cstddef>

#include "tests/unit/worker/mlp_problem.h"
#include "worker/device/cpu/cpu_device.h"

namespace {
thread_local int allocations = 0;
}  // namespace

// The program is linked with --wrap for operator new, which keeps a sanitizer's own in place.
extern "C" void* __real__Znwm(size_t bytes);
extern "C" void* __wrap__Znwm(size_t bytes) {
  ++allocations;
  return __real__Znwm(bytes);
}

namespace pawl {
namespace {

TEST(Allocation, NoneInASteadyStep) {
  const auto device = OpenCpuDevice();
  const MlpProblem large({20, 130, 8, 4}, 32);
  const MlpProblem small({20, 130, 8, 4}, 5);
  Mlp model(*device, large.widths);
  const auto weights = large.WeightSpans();
  TensorValues gradients = large.weights;
  const std::vector<std::span<float>> spans(gradients.begin(), gradients.end());
  const auto count_step = [&](const Batch& batch) {
    const int before = allocations;
    EXPECT_TRUE(model.Differentiate(weights, batch, spans).ok());
    EXPECT_TRUE(model.Evaluate(weights, batch).ok());
    return allocations - before;
  };
  EXPECT_GT(count_step(large.batch), 0);
  EXPECT_EQ(count_step(small.batch), 0);
  EXPECT_EQ(count_step(large.batch), 0);
}

}  // namespace
}  // namespace pawl
