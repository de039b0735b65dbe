#include <gtest/gtest.h>

#include "common/transport/queue_limit.h"

namespace pawl {
namespace {

using std::chrono::microseconds;

// A look every 25 ms.
struct WatchedLink {
  std::optional<bool> Carry(double bytes_per_second, microseconds queue) {
    sample.time += microseconds(25'000);
    sample.bytes += static_cast<uint64_t>(bytes_per_second / 40);
    sample.round_trip = sample.least_round_trip + queue;
    return limit.Take(sample);
  }

  QueueLimit::Sample sample = {.segment_bytes = 1448, .least_round_trip = microseconds(200)};
  QueueLimit limit;
};

TEST(QueueLimitTest, ASlowLinkGetsItOnceItQueuesAndLosesItOnceItIsFast) {
  WatchedLink link;
  EXPECT_EQ(link.Carry(25e6, {}), std::nullopt);
  EXPECT_EQ(link.Carry(25e6, microseconds(2'000)), std::nullopt);
  EXPECT_EQ(link.Carry(25e6, microseconds(30'000)), true);
  EXPECT_EQ(link.Carry(0, {}), std::nullopt);
  EXPECT_EQ(link.Carry(100e6, {}), false);
  EXPECT_EQ(link.Carry(1e6, microseconds(30'000)), std::nullopt);
}

TEST(QueueLimitTest, ItIsLiftedBehindTheQueueOfOthers) {
  WatchedLink link;
  EXPECT_EQ(link.Carry(3e5, microseconds(200'000)), true);
  for (int look = 0; look < 40; ++look)
    EXPECT_EQ(link.Carry(3e5, microseconds(200'000)), std::nullopt);
  EXPECT_EQ(link.Carry(3e5, microseconds(200'000)), false);
  EXPECT_EQ(link.Carry(3e5, microseconds(20'000)), std::nullopt);
}

TEST(QueueLimitTest, LongLinksAndLoopbackNeverGetIt) {
  WatchedLink far;
  far.sample.least_round_trip = microseconds(100'000);
  WatchedLink loopback;
  loopback.sample.segment_bytes = 65483;
  for (WatchedLink* link : {&far, &loopback}) {
    link->Carry(0, {});
    EXPECT_EQ(link->Carry(1e6, microseconds(50'000)), std::nullopt);
  }
}

}  // namespace

}  // namespace pawl
