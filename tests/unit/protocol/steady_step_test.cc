#include <gtest/gtest.h>

#include <cstddef>
#include <new>

#include "tests/unit/protocol/bench.h"

// The linker routes Buffer's allocations through here.
namespace {
thread_local size_t aligned_allocations = 0;
}  // namespace

extern "C" void* __real__ZnwmSt11align_val_t(size_t bytes, std::align_val_t alignment);
extern "C" void* __wrap__ZnwmSt11align_val_t(size_t bytes, std::align_val_t alignment) {
  ++aligned_allocations;
  return __real__ZnwmSt11align_val_t(bytes, alignment);
}

namespace pawl {
namespace {

TEST(SteadyStep, AllocatesNoBufferAndSendsFramesOfAboutOneMebibyte) {
  Bench bench(3 * kParcelElements + 1000, {"optimizer.kind=adam", "train.slices=4"});
  for (int task = 0; task < 12; ++task) bench.Work();
  ASSERT_GT(aligned_allocations, 0);

  aligned_allocations = 0;
  size_t largest = 0;
  bench.tamper = [&](Incarnation /*from*/, Message& message) {
    largest = std::max(largest, message.payload.values().size_bytes());
    return true;
  };
  for (int task = 0; task < 20; ++task) bench.Work();
  EXPECT_EQ(bench.shard->parameters()->state().step, 8);
  EXPECT_EQ(aligned_allocations, 0);
  EXPECT_GE(largest, 3 << 18);
  EXPECT_LE(largest, 5 << 18);
}

}  // namespace
}  // namespace pawl
