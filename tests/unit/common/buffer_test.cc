#include "common/base/buffer.h"

#include <gtest/gtest.h>

#include <set>
#include <thread>
#include <vector>

namespace pawl {
namespace {

std::vector<float> ContentsOf(const Buffer& buffer) {
  return {buffer.values().begin(), buffer.values().end()};
}

TEST(BufferTest, IsAlignedAndHoldsWhatItWasGiven) {
  const std::vector<float> values = {1, 2, 3};
  const Buffer buffer = Buffer::CopyOf(values);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.values().data()) % 64, 0U);
  EXPECT_EQ(ContentsOf(buffer), values);
  EXPECT_EQ(ContentsOf(buffer.Part(1, 2).Part(1, 1)), std::vector<float>{3});
  EXPECT_EQ(ContentsOf(Buffer::Zeros(2)), std::vector<float>(2));
  EXPECT_TRUE(Buffer::Allocate(0).empty());
  EXPECT_FALSE(Buffer().unique());
}

TEST(BufferTest, CopiesPartsAndPinsEachKeepTheOwnerAlive) {
  auto owner = std::make_shared<std::vector<float>>(4);
  const std::weak_ptr<void> alive = owner;
  Buffer buffer = Buffer::Adopt(*owner, owner);
  owner.reset();
  EXPECT_TRUE(buffer.unique());

  Buffer copy = buffer;
  EXPECT_FALSE(buffer.unique());
  buffer = Buffer();
  EXPECT_TRUE(copy.unique());
  Buffer part = copy.Part(1, 2);
  copy = std::move(part);
  EXPECT_TRUE(copy.unique());
  EXPECT_EQ(copy.size(), 2U);

  void* pin = copy.Pin();
  EXPECT_FALSE(copy.unique());
  copy = Buffer();
  EXPECT_FALSE(alive.expired());
  Buffer::Unpin(pin);
  EXPECT_TRUE(alive.expired());
}

TEST(BufferPoolTest, ReusesABufferOnlyAfterItsLastReference) {
  BufferPool pool;
  Buffer first = pool.Take(8);
  const float* address = first.values().data();
  Buffer part = first.Part(2, 2);
  first = Buffer();
  const Buffer second = pool.Take(8);
  EXPECT_NE(second.values().data(), address);

  part = Buffer();
  // The allocator would hand out freed memory here, but not what the pool still holds.
  const Buffer unrelated = Buffer::Allocate(8);
  EXPECT_NE(pool.Take(4).values().data(), address);
  const Buffer again = pool.Take(8);
  EXPECT_EQ(again.values().data(), address);
  EXPECT_EQ(again.size(), 8U);
  EXPECT_TRUE(again.unique());
}

TEST(BufferPoolTest, BuffersMayOutliveThePool) {
  Buffer buffer = BufferPool().Take(1);
  buffer.mutable_values()[0] = 5;
  EXPECT_EQ(ContentsOf(buffer), std::vector<float>{5});
}

TEST(BufferPoolTest, ReferencesMayBeDroppedOnOtherThreads) {
  BufferPool pool;
  std::set<const float*> addresses;
  for (int round = 0; round < 100; ++round) {
    std::vector<std::jthread> threads;
    threads.reserve(3);
    const Buffer buffer = pool.Take(16);
    addresses.insert(buffer.values().data());
    for (int i = 0; i < 3; ++i) threads.emplace_back(Buffer::Unpin, buffer.Pin());
  }
  EXPECT_EQ(addresses.size(), 1U);
}

}  // namespace
}  // namespace pawl
