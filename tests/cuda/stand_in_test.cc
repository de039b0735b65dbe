// What only the stand-in can show: the CUDA device under faults, and that the stand-in itself
// notices mistakes.

#include "tests/cuda/stand_in/stand_in.h"

#include <gtest/gtest-spi.h>
#include <gtest/gtest.h>

#include "cuda/cuda_device.h"
#include "cuda/kernels.h"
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

// A missing barrier makes the result depend on the order.
TEST_F(CudaStandIn, TheOrderOfThreadsChangesNoBit) {
  const auto device = Open();
  for (const MlpProblem& problem :
       {MlpProblem({5, 70, 300}, 19), MlpProblem({1, 32 * kMaxGridBlocks + 1, 2}, 2)}) {
    behaviour.reversed_threads = false;
    const MlpProblem::Answer forward = *problem.Solve(*device);
    behaviour.reversed_threads = true;
    const MlpProblem::Answer reversed = *problem.Solve(*device);
    EXPECT_EQ(reversed.score.loss, forward.score.loss);
    EXPECT_TRUE(SameBits(reversed.gradients, forward.gradients));
  }
}

TEST_F(CudaStandIn, TheFailureOfAnyCallIsReportedAndIsTheLastCall) {
  int64_t calls_before_closing = 0;
  const auto open_and_train = [&]() -> Status {
    PAWL_ASSIGN_OR_RETURN(const auto device, OpenCudaDevice(0, {}));
    const Status first = small_.Solve(*device).status();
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
    ASSERT_EQ(counters.calls, call + 1);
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

TEST_F(CudaStandIn, AnInterruptionEndsAWait) {
  int asked = 0;
  const auto device = Open({.interrupted = [&] { return ++asked == 5; }});
  behaviour.hung = true;
  EXPECT_EQ(small_.Solve(*device).status().code(), Status::Code::kCancelled);
}

TEST_F(CudaStandIn, NoticesAHostPointerGivenToTheGpu) {
  float host = 0;
  EXPECT_NONFATAL_FAILURE(Open()->BiasRelu(1, 1, nullptr, &host), "give kernels GPU memory");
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
