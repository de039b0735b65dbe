// What only the stand-in can show: the CUDA device under faults, and that the stand-in itself
// notices mistakes.

#include "tests/cuda/stand_in/stand_in.h"

#include <gtest/gtest-spi.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <tuple>

#include "common/os/pages.h"
#include "cuda/cuda_device.h"
#include "cuda/kernels.h"
#include "tests/cuda/client_memory.h"
#include "tests/unit/worker/deep_fm_problem.h"
#include "tests/unit/worker/mlp_problem.h"

namespace pawl {
namespace {

using stand_in::behaviour;
using stand_in::counters;
using testing::IsSubstring;
using namespace std::chrono_literals;

class CudaStandIn : public testing::Test {
 protected:
  void SetUp() override { stand_in::Reset(); }
  void TearDown() override { stand_in::Reset(); }

  static std::unique_ptr<Device> Open(const CudaOptions& options = {}) {
    return *OpenCudaDevice(0, options);
  }

  const MlpProblem small_{{3, 4, 2}, 2};
  const MlpProblem large_{{3, 4, 2}, 3};
  // Its weights take several pages.
  const MlpProblem deep_{{70, 33, 9, 4}, 3};
  const MlpProblem other_{deep_.widths, 3, /*seed=*/1};
};

TEST_F(CudaStandIn, SaysWhyThereIsNoGpuWithoutLoadingCublas) {
  const struct {
    stand_in::Behaviour behaviour;
    int ordinal;
    const char* reason;
  } cases[] = {
      {{.driver_error = cudaErrorInsufficientDriver}, 0, "driver is missing or too old"},
      {{}, 1, "CUDA sees 1 GPU"},
      {{.kernel_load_error = cudaErrorNoKernelImageForDevice}, 0, "no kernels for the stand-in"},
      {{.has_cublas = false}, 0, "cannot load cuBLAS"},
  };
  for (const auto& test : cases) {
    behaviour = test.behaviour;
    const Status status = OpenCudaDevice(test.ordinal, {}).status();
    EXPECT_EQ(status.code(), Status::Code::kNotFound);
    EXPECT_PRED_FORMAT2(IsSubstring, test.reason, status.message());
    EXPECT_FALSE(counters.cublas_loaded);
  }
}

TEST_F(CudaStandIn, ADriverThatHasFailedIsNoReasonToTakeTheCpu) {
  behaviour.driver_error = cudaErrorUnknown;
  EXPECT_EQ(OpenCudaDevice(0, {}).status().code(), Status::Code::kFailed);
  behaviour.driver_error = cudaErrorNoDevice;
  EXPECT_EQ(OpenCudaDevice(0, {}).status().code(), Status::Code::kNotFound);
}

TEST_F(CudaStandIn, AllocatesNothingInASteadyStepAndFreesEverything) {
  auto device = Open();
  EXPECT_EQ(device->Description(), "cuda:0 (stand-in)");
  ASSERT_TRUE(small_.Solve(*device).ok() && large_.Solve(*device).ok());
  const int64_t allocations = counters.allocations;
  ASSERT_TRUE(Mlp(*device, large_.widths).Evaluate(large_.WeightSpans(), large_.batch).ok());
  ASSERT_TRUE(small_.Solve(*device).ok() && large_.Solve(*device).ok());
  EXPECT_EQ(counters.allocations, allocations);
  device.reset();
  EXPECT_EQ(counters.live, 0);
}

// A missing barrier, or an output that two threads share, makes the result depend on the order.
TEST_F(CudaStandIn, TheOrderOfThreadsChangesNoBit) {
  const auto device = Open();
  const auto solve_both_ways = [&](const auto& problem) {
    behaviour.reversed_threads = false;
    const MlpProblem::Answer forward = *problem.Solve(*device);
    behaviour.reversed_threads = true;
    const MlpProblem::Answer reversed = *problem.Solve(*device);
    EXPECT_EQ(reversed.score.loss, forward.score.loss);
    EXPECT_TRUE(SameBits(reversed.gradients, forward.gradients));
  };
  solve_both_ways(MlpProblem({5, 70, 300}, 19));
  solve_both_ways(MlpProblem({1, 32 * kMaxGridBlocks + 1, 2}, 2));
  for (const DeepFm::Shape& shape : DeepFmShapes()) solve_both_ways(DeepFmProblem(shape, 259));
}

TEST_F(CudaStandIn, TheFailureOfAnyCallIsReportedAndIsTheLastCall) {
  int64_t calls_before_closing = 0;
  const auto open_and_train = [&]() -> Status {
    ClientMemory memory(small_);
    PAWL_ASSIGN_OR_RETURN(
        const auto device,
        OpenCudaDevice(0, {.log = [](std::string_view line) { ADD_FAILURE() << line; }}));
    const Status first = memory.Solve(small_, *device).status();
    memory.NewVersion();
    std::ignore = memory.Solve(small_, *device);
    Status second = large_.Solve(*device).status();
    EXPECT_TRUE(first.ok() || second.message() == first.message());
    calls_before_closing = counters.calls;
    return second;
  };
  ASSERT_TRUE(open_and_train().ok());
  const int64_t reported_calls = calls_before_closing;
  const int64_t all_calls = counters.calls;
  ASSERT_GT(reported_calls, 100);
  for (int64_t call = 0; call < all_calls; ++call) {
    SCOPED_TRACE(call);
    stand_in::Reset();
    behaviour.failing_call = call;
    const Status status = open_and_train();
    if (call < reported_calls) {
      ASSERT_PRED_FORMAT2(IsSubstring, "INJECTED", status.message());
    }
    // It takes one more call to tell a failed GPU from one that only refuses to register memory.
    ASSERT_EQ(counters.calls, call + 1 + counters.refusals);
  }
}

TEST_F(CudaStandIn, AHungFirstPassEndsAtItsLimit) {
  const auto device = Open({.first_pass_limit = 20ms, .pass_limit = 1h});
  behaviour.hung = true;
  EXPECT_EQ(small_.Solve(*device).status().message(),
            "cuda:0 (stand-in): the GPU did not finish its work within 20ms");
}

TEST_F(CudaStandIn, AHungLaterPassEndsWhetherOrNotItAllocates) {
  for (const MlpProblem* next : {&small_, &large_}) {
    stand_in::Reset();
    const auto device = Open({.first_pass_limit = 1h, .pass_limit = 20ms});
    ASSERT_TRUE(small_.Solve(*device).ok());
    behaviour.hung = true;
    EXPECT_PRED_FORMAT2(IsSubstring, "did not finish", next->Solve(*device).status().message());
  }
}

TEST_F(CudaStandIn, AHungPassEndsBeforeAProductOfANewShape) {
  const auto device = Open({.first_pass_limit = 1h, .pass_limit = 20ms});
  ASSERT_TRUE(large_.Solve(*device).ok());
  const int64_t allocations = counters.allocations;
  behaviour.hung = true;
  EXPECT_PRED_FORMAT2(IsSubstring, "did not finish", small_.Solve(*device).status().message());
  EXPECT_EQ(counters.allocations, allocations);
  EXPECT_EQ(counters.queued[stand_in::kCompute], 0);
}

TEST_F(CudaStandIn, AHangAfterTheFirstGradientEndsAndNoOtherIsReported) {
  ClientMemory memory(deep_);
  const auto device = Open({.first_pass_limit = 1h, .pass_limit = 20ms});
  ASSERT_TRUE(memory.Solve(deep_, *device).ok());
  int reported = 0;
  const auto hang = [&](size_t /*tensor*/) { behaviour.hung = ++reported > 0; };
  EXPECT_PRED_FORMAT2(IsSubstring, "did not finish",
                      memory.Solve(other_, *device, hang).status().message());
  EXPECT_EQ(reported, 1);
}

TEST_F(CudaStandIn, AGradientArrivesWithoutWaitingForTheLayersBelow) {
  ClientMemory memory(deep_);
  const auto device = Open();
  const TensorValues expected = other_.Solve(*device)->gradients;
  ASSERT_TRUE(memory.Solve(deep_, *device).ok());
  std::vector<std::pair<size_t, int64_t>> operations_left;
  const auto note = [&](size_t tensor) {
    operations_left.emplace_back(tensor, counters.queued[stand_in::kCompute]);
  };
  EXPECT_TRUE(SameBits(memory.Solve(other_, *device, note)->gradients, expected));
  // A layer takes one operation for each of its tensors, and one to reach the layer below.
  const decltype(operations_left) wanted = {{5, 7}, {4, 6}, {3, 4}, {2, 3}, {1, 1}, {0, 0}};
  EXPECT_EQ(operations_left, wanted);
}

TEST_F(CudaStandIn, AnOperationDoesNotWaitForLaterInputs) {
  const auto device = Open();
  const std::vector<float> factor = {3};
  std::vector<float> product = {0};
  int64_t uploads_left = 0;
  // The first pass allocates, and so waits.
  for (int pass = 0; pass < 2; ++pass) {
    const float* input = device->Input(std::span(factor));
    float* output = device->Output(product);
    device->Multiply({1, 1, 1, input, false, input, false, output});
    device->Input(std::span(factor));
    device->Deliver(output, [&] { uploads_left = counters.queued[stand_in::kUpload]; });
    ASSERT_TRUE(device->Finish().ok());
  }
  EXPECT_EQ(product[0], 9);
  EXPECT_EQ(uploads_left, 1);
}

TEST_F(CudaStandIn, RegistersEachRangeOnceForEachVersionAndStagesNoTensor) {
  ClientMemory memory(deep_);
  auto device = Open();
  for (int version = 1; version <= 2; ++version) {
    for (int step = 0; step < 4; ++step) ASSERT_TRUE(memory.Solve(deep_, *device).ok());
    EXPECT_EQ(counters.register_calls, 3 * version);
    EXPECT_EQ(counters.direct_copies, 4 * 12 * version);
    memory.ReplacePages();
    memory.NewVersion();
  }
  device.reset();
  EXPECT_EQ(counters.live, 0);
}

TEST_F(CudaStandIn, StagesWhatCannotBeRegisteredAndSaysSoOnce) {
  const TensorValues expected = deep_.Solve(*Open())->gradients;
  const struct {
    stand_in::Behaviour behaviour;
    const char* reason;
    int direct_copies;  // In two steps.
    int refusals;       // For one version.
  } cases[] = {
      {{.registers = false}, "it is not supported;", 0, 0},
      {{.registers_read_only = false}, "not supported for read-only memory", 12, 0},
      {{.room_for_registrations = 0}, "an error of the stand-in", 0, 3},
      {{.room_for_registrations = 2}, "an error of the stand-in", 18, 1},
  };
  for (const auto& test : cases) {
    SCOPED_TRACE(test.direct_copies);
    stand_in::Reset();
    behaviour = test.behaviour;
    std::vector<std::string> said;
    ClientMemory memory(deep_);
    auto device = Open({.log = [&](std::string_view line) { said.emplace_back(line); }});
    for (int step = 0; step < 8; ++step) {
      if (step == 4) memory.NewVersion();
      EXPECT_TRUE(SameBits(memory.Solve(deep_, *device)->gradients, expected));
    }
    ASSERT_EQ(said.size(), 1u);
    EXPECT_PRED_FORMAT2(IsSubstring, test.reason, said[0]);
    EXPECT_EQ(counters.direct_copies, 4 * test.direct_copies);
    EXPECT_EQ(counters.refusals, 2 * test.refusals);
    EXPECT_EQ(counters.last_error, cudaSuccess);
    device.reset();
    EXPECT_EQ(counters.live, 0);
  }
}

TEST_F(CudaStandIn, StagesACopyThatNoOneRegistrationAllows) {
  const size_t page = sysconf(_SC_PAGESIZE) / sizeof(float);
  Buffer pages = MapPages(4 * page);
  const std::span<float> all = pages.mutable_values();
  std::ranges::fill(all, 2.0f);
  const auto device = Open();
  device->Pin(all.subspan(1, page - 1), Device::Use::kInput, 0);
  device->Pin(all.subspan(page, page), Device::Use::kInput, 0);
  device->Pin(all.subspan(page, 2 * page), Device::Use::kInput, 0);  // It overlaps.
  EXPECT_EQ(counters.refusals, 1);
  const float* across_two = device->Input(std::span<const float>(all.subspan(page - 1, 2)));
  const float* beyond_one = device->Input(std::span<const float>(all.subspan(2 * page - 1, 2)));
  float* into_read_only = device->Output(all.subspan(5, 1));
  device->Multiply({1, 1, 2, across_two, false, beyond_one, false, into_read_only});
  ASSERT_TRUE(device->Finish().ok());
  EXPECT_EQ(all[5], 8);
  EXPECT_EQ(counters.direct_copies, 0);
}

TEST_F(CudaStandIn, AnInterruptionEndsAWait) {
  int asked = 0;
  const auto device = Open({.interrupted = [&] { return ++asked == 5; }});
  behaviour.hung = true;
  EXPECT_EQ(small_.Solve(*device).status().code(), Status::Code::kCancelled);
}

TEST_F(CudaStandIn, NoticesEachMissingWaitBetweenStreams) {
  const auto device = Open();
  const MlpProblem::Answer expected = *other_.Solve(*device);
  const int64_t waits = counters.stream_waits;
  int64_t noticed = 0;
  for (int64_t wait = 0; wait < waits; ++wait) {
    ASSERT_TRUE(deep_.Solve(*device).ok());
    behaviour.ignored_stream_wait = counters.stream_waits + wait;
    const MlpProblem::Answer answer = *other_.Solve(*device);
    const bool same =
        SameBits(answer.gradients, expected.gradients) && answer.score.loss == expected.score.loss;
    noticed += same ? 0 : 1;
  }
  // Three layers go up and eight outputs come down. The hits need no wait, after the losses'.
  EXPECT_EQ(waits, 11);
  EXPECT_EQ(noticed, waits - 1);
}

TEST_F(CudaStandIn, NoticesARegistrationThatOutlivesItsPages) {
  ClientMemory memory(deep_);
  const auto device = Open();
  const double loss = deep_.Solve(*device)->score.loss;
  for (int slot = 0; slot < 2; ++slot) ASSERT_TRUE(memory.Solve(deep_, *device).ok());
  memory.ReplacePages();
  MlpProblem changed = deep_;
  changed.weights = other_.weights;
  for (int slot = 0; slot < 2; ++slot) {
    const MlpProblem::Answer answer = *memory.Solve(changed, *device);
    EXPECT_EQ(answer.score.loss, loss);
    EXPECT_TRUE(std::isnan(answer.gradients[0][0]));
  }
}

TEST_F(CudaStandIn, NoticesAHostPointerGivenToTheGpu) {
  float host = 0;
  EXPECT_NONFATAL_FAILURE(Open()->BiasRelu(1, 1, nullptr, &host), "give kernels GPU memory");
  stand_in::Reset();
  EXPECT_NONFATAL_FAILURE(Open()->Run(Embed{.in = {.rows = 1, .width = 1, .features = &host}}),
                          "give kernels GPU memory");
  stand_in::Reset();
  EXPECT_NONFATAL_FAILURE(Open()->Multiply({1, 1, 1, &host, false, &host, false, &host}),
                          "lie in GPU memory");
}

TEST_F(CudaStandIn, NoticesABarrierThatAThreadMisses) {
  const auto kernel = [] {
    if (threadIdx.x != 2) __syncthreads();
  };
  EXPECT_NONFATAL_FAILURE(stand_in::RunGrid(dim3(1), dim3(4), kernel), "each barrier");
}

#if defined(__SANITIZE_ADDRESS__)
TEST_F(CudaStandIn, NoticesTheHostReadingGpuMemoryAndAKernelOverrunningIt) {
  const auto device = Open();
  float* values = device->Scratch(8);
  EXPECT_DEATH(static_cast<void>(*static_cast<volatile float*>(values) + 1), "use-after-poison");
  EXPECT_DEATH((device->BiasRelu(9, 1, values, values), static_cast<void>(device->Finish())),
               "heap-buffer-overflow");
}
#endif

}  // namespace
}  // namespace pawl
