#include "worker/device/cpu/cpu_device.h"

#include <cblas.h>
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cstdlib>

#include "tests/unit/worker/mlp_problem.h"
#include "worker/device/cpu/openblas.h"
#include "worker/device/device_choice.h"

namespace pawl {
namespace {

TEST(CpuDevice, CopiesNothingAndUsesOneThread) {
  openblas_set_num_threads(2);
  const auto device = OpenCpuDevice();
  EXPECT_EQ(openblas_get_num_threads(), 1);
  std::vector<float> values(3);
  EXPECT_EQ(device->Input(std::span<const float>(values)), values.data());
  EXPECT_EQ(device->Output(values), values.data());
}

#if defined(__x86_64__)
TEST(CpuDevice, FlushesDenormalsOnlyInItsOwnWork) {
  const float small = 1e-20f;
  float product = NAN;
  OpenCpuDevice()->Multiply(
      {.rows = 1, .columns = 1, .depth = 1, .a = &small, .b = &small, .out = &product});
  EXPECT_EQ(product, 0);
  const volatile float factor = small;
  EXPECT_GT(factor * factor, 0);
}

TEST(CpuDevice, ReplacesFallbackKernelsUnlessTheUserChoseThem) {
  const auto forget = reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "gotoblas_dynamic_quit"));
  const auto pick = reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "gotoblas_dynamic_init"));
  if (forget == nullptr || pick == nullptr) GTEST_SKIP() << "OpenBLAS is built for one CPU";
  if (!__builtin_cpu_supports("avx2")) GTEST_SKIP() << "this CPU has no AVX2";
  setenv("OPENBLAS_CORETYPE", "Prescott", 1);
  forget();
  pick();
  EXPECT_EQ(PrepareOpenBlas(), "Prescott");
  const MlpProblem problem({300, 200, 10}, 100);
  const double loss = problem.Solve(*OpenCpuDevice())->score.loss;

  // This is now the state after OpenBLAS has met a CPU that it does not know.
  unsetenv("OPENBLAS_CORETYPE");
  const std::string core = PrepareOpenBlas();
  EXPECT_TRUE(core == "SkylakeX" || core == "Haswell") << core;
  EXPECT_NEAR(problem.Solve(*OpenCpuDevice())->score.loss, loss, 1e-5);
}
#endif

TEST(DeviceChoice, ParsesTheFlag) {
  EXPECT_EQ(ParseDeviceRequest("auto")->kind, DeviceRequest::Kind::kAuto);
  EXPECT_EQ(ParseDeviceRequest("cpu")->kind, DeviceRequest::Kind::kCpu);
  EXPECT_EQ(ParseDeviceRequest("cuda")->kind, DeviceRequest::Kind::kCuda);
  EXPECT_EQ(ParseDeviceRequest("cuda:12")->ordinal, 12);
  for (const char* bad : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999", "cpu:0"}) {
    EXPECT_EQ(ParseDeviceRequest(bad).status().code(), Status::Code::kBadInput) << bad;
  }
}

TEST(DeviceChoice, AMissingGpuIsAnErrorOnlyWhenAskedFor) {
  constexpr int kAbsent = 9999;
  const Status refused = ChooseDevice({DeviceRequest::Kind::kCuda, kAbsent}, {}).status();
  EXPECT_EQ(refused.code(), Status::Code::kBadInput);
  EXPECT_TRUE(refused.message().starts_with("--device cuda:9999: no usable GPU: "));
  const std::string said = ChooseDevice({DeviceRequest::Kind::kAuto, kAbsent}, {})->explanation;
  EXPECT_TRUE(said.starts_with("computing on cpu")) << said;
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "no usable GPU: ", said);
}

}  // namespace
}  // namespace pawl
