#include "ps/shard/gradient_sum.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

namespace pawl {
namespace {

const std::vector<Chunk> kTwoChunks = {{{100, 1}}, {{101, 1}}};

PartialSum Node(uint32_t level, uint32_t index, float value,
                std::vector<bool> present = {true, true}) {
  return {level, index, Buffer::CopyOf(std::vector{value, -value}), std::move(present)};
}

TEST(GradientSum, AddsAlongTheTreeInWhateverOrderSlicesArrive) {
  // Added from left to right, these give 4.
  const std::vector<float> slices = {1e8F, 3, -1e8F, 3, 1};
  const float expected = ((slices[0] + slices[1]) + (slices[2] + slices[3])) + slices[4];
  ASSERT_EQ(expected, 1);
  std::vector<uint32_t> order(slices.size());
  std::iota(order.begin(), order.end(), 0);
  BufferPool pool;
  do {
    GradientSum sum(kTwoChunks, 5);
    for (const uint32_t slice : order) {
      ASSERT_FALSE(sum.complete());
      sum.Add(Node(0, slice, slices[slice]), pool);
      sum.Add(Node(0, order[0], 12345), pool);
    }
    ASSERT_TRUE(sum.complete());
    EXPECT_EQ(sum.total().values.values()[0], expected);
    EXPECT_EQ(sum.squared_norms(), (std::vector<double>{1, 1}));
  } while (std::ranges::next_permutation(order).found);
}

TEST(GradientSum, ASubtreeReplacesItsSlicesAndOutlivesThem) {
  BufferPool pool;
  GradientSum sum(kTwoChunks, 3);
  sum.Add(Node(0, 0, 500), pool);
  sum.Add(Node(1, 0, 7), pool);
  sum.Add(Node(0, 1, 500), pool);
  EXPECT_TRUE(sum.Holds(1));
  EXPECT_FALSE(sum.Holds(2));
  sum.Add(Node(0, 2, 1), pool);
  EXPECT_EQ(sum.total().values.values()[0], 8);
}

TEST(GradientSum, AnAbsentChunkCountsAsZeroAndStaysAbsentIfNobodyHasIt) {
  BufferPool pool;
  GradientSum sum(kTwoChunks, 3);
  sum.Add(Node(0, 0, 9, {false, false}), pool);
  sum.Add(Node(0, 1, 2, {true, false}), pool);
  sum.Add({0, 2, Buffer(), {false, false}}, pool);
  EXPECT_EQ(sum.total().present, (std::vector{true, false}));
  EXPECT_EQ(sum.total().values.values()[0], 2);
  EXPECT_EQ(sum.squared_norms(), (std::vector<double>{4, 0}));
}

TEST(GradientSum, NeverWritesIntoAPayloadThatSomeoneElseHolds) {
  BufferPool pool;
  GradientSum sum(kTwoChunks, 2);
  const PartialSum left = Node(0, 0, 1);
  const PartialSum right = Node(0, 1, 2);
  sum.Add(left, pool);
  sum.Add(right, pool);
  EXPECT_EQ(sum.total().values.values()[0], 3);
  EXPECT_EQ(left.values.values()[0], 1);
  EXPECT_EQ(right.values.values()[0], 2);
}

}  // namespace
}  // namespace pawl
