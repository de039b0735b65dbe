#include <gtest/gtest.h>

#include <cstddef>
#include <new>
#include <set>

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
  EXPECT_EQ(bench.shard->parameters()->step(), 8);
  EXPECT_EQ(aligned_allocations, 0);
  EXPECT_GE(largest, 3 << 18);
  EXPECT_LE(largest, 5 << 18);
}

// The pushes of one step, and the bytes of all payloads.
std::pair<int, size_t> TrafficOfAStep(std::vector<std::string> overrides,
                                      const std::string& sharing_group = {}) {
  overrides.emplace_back("train.slices=4");
  Bench bench(2 * kParcelElements, std::move(overrides), sharing_group);
  for (int task = 0; task < 8; ++task) bench.Work();
  std::pair<int, size_t> traffic;
  bench.tamper = [&](Incarnation /*from*/, Message& message) {
    traffic.first += message.header.has_push() ? 1 : 0;
    traffic.second += message.payload.values().size_bytes();
    return true;
  };
  for (int task = 0; task < 4; ++task) bench.Work();
  EXPECT_EQ(bench.shard->parameters()->step(), 3);
  return traffic;
}

TEST(SteadyStep, SendsNoMoreThanItMust) {
  constexpr size_t kModel = 2 * kParcelElements * sizeof(float);
  EXPECT_EQ(TrafficOfAStep({"cluster.workers=4"}), std::pair(8, 5 * kModel));
  EXPECT_EQ(TrafficOfAStep({"cluster.workers=2"}), std::pair(4, 3 * kModel));
  EXPECT_EQ(TrafficOfAStep({"cluster.workers=1"}), std::pair(2, 2 * kModel));
  EXPECT_EQ(TrafficOfAStep({"train.gradient_dtype=bf16", "train.weight_dtype=bf16"}),
            std::pair(8, 5 * kModel / 2));
  EXPECT_EQ(TrafficOfAStep({"train.gradient_dtype=int8"}), std::pair(8, 2 * kModel + kModel / 64));
  EXPECT_EQ(TrafficOfAStep({"optimizer.group=[{match='w', frozen=true}]"}).second, 0);
  EXPECT_EQ(TrafficOfAStep({"cluster.workers=4"}, "host"), std::pair(4, size_t{0}));
}

TEST(SteadyStep, ShardsHearOfASaveShortlyBeforeIt) {
  Bench bench(10, {"train.slices=1", "checkpoint.every_steps=8", "checkpoint.interval=1000"});
  std::set<uint64_t> told;
  bench.tamper = [&](Incarnation /*from*/, Message& message) {
    const proto::ShardOrder& order = message.header.order().shard();
    if (order.save_near() && !order.has_save()) told.insert(order.step());
    return true;
  };
  for (int step = 0; step < 8; ++step) {
    const Time until = bench.now() + std::chrono::milliseconds(600);
    bench.RunUntil([&] { return bench.now() >= until; });
    bench.Work();
  }
  EXPECT_TRUE(told.contains(7));
  EXPECT_FALSE(told.contains(3));
}

TEST(SteadyStep, KeepsItsSharedMemory) {
  Bench bench(kParcelElements, {"train.slices=5", "cluster.workers=5"}, "host");
  std::set<uint64_t> segments;
  bench.tamper = [&](Incarnation /*from*/, Message& message) {
    if (message.header.push().has_segment())
      segments.insert(message.header.push().segment().token());
    return true;
  };
  for (int task = 0; task < 5; ++task) bench.Work();
  const uint64_t version = bench.memory.version();
  for (int task = 0; task < 50; ++task) bench.Work();
  EXPECT_EQ(segments.size(), 2);
  EXPECT_EQ(bench.memory.version(), version);
}

TEST(SteadyStep, GoesOnOverTcpIfASegmentCannotBeOpened) {
  for (const bool weights : {false, true}) {
    Bench bench(10, {"optimizer.lr=0.5"}, "host");
    bench.tamper = [&](Incarnation /*from*/, Message& message) {
      proto::Envelope& header = message.header;
      if (weights && header.weights().has_segment())
        header.mutable_weights()->mutable_segment()->set_token(1);
      if (header.push().has_segment()) header.mutable_push()->mutable_segment()->set_token(1);
      return true;
    };
    for (int task = 0; task < 4; ++task) bench.Work();
    ASSERT_TRUE(bench.worker->task_ready());
    EXPECT_EQ(std::ranges::count(bench.memory.weights(), -2), 10);
  }
}

}  // namespace
}  // namespace pawl
