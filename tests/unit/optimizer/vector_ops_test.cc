#include "common/math/vector_ops.h"

#include <bit>
#include <cfloat>

#include "tests/unit/optimizer/targets.h"

namespace pawl {
namespace {

// The order that results depend on: 16 interleaved sums, folded in halves.
double OrderedSquaredNorm(std::span<const float> values) {
  double lanes[16] = {};
  for (size_t i = 0; i < values.size(); ++i) lanes[i % 16] += double{values[i]} * values[i];
  for (const int half : {8, 4, 2, 1}) {
    for (int i = 0; i < half; ++i) lanes[i] += lanes[i + half];
  }
  return lanes[0];
}

TEST(VectorOpsTest, EveryTargetGivesTheBitsOfPlainArithmetic) {
  ForEachTarget([] {
    Random random(1);
    for (const size_t size : kAwkwardSizes) {
      SCOPED_TRACE(size);
      // The first and last elements unalign the arrays, and must not change.
      const auto inner = [size](auto& values) { return std::span(values).subspan(1, size); };
      const std::vector<float> a = RandomFloats(random, size + 2, 20);
      const std::vector<float> b = RandomFloats(random, size + 2, 20);
      std::vector<float> sum = a;
      std::vector<float> scaled = a;
      for (size_t i = 1; i <= size; ++i) {
        scaled[i] *= 0.3F;
        sum[i] = scaled[i] + b[i] * 0.7F;
      }
      EXPECT_EQ(SquaredNorm(inner(a)), OrderedSquaredNorm(inner(a)));
      const double norm = OrderedSquaredNorm(inner(sum));
      EXPECT_EQ(Sum({{inner(a), 0.3F}, {inner(b), 0.7F}}, {}).squared_norm, norm);
      for (const bool in_place : {false, true}) {
        std::vector<float> out = a;
        const Scaled first = {in_place ? inner(out) : inner(a), 0.3F};
        EXPECT_EQ(Sum({first, {inner(b), 0.7F}}, inner(out)).squared_norm, norm);
        EXPECT_TRUE(SameBits(out, sum));
        out = a;
        EXPECT_EQ(Sum({{inner(b), 0.7F}, first}, inner(out)).squared_norm, norm);
        EXPECT_TRUE(SameBits(out, sum));
        out = a;
        EXPECT_TRUE(Sum({first}, inner(out)).first_finite);
        EXPECT_TRUE(SameBits(out, scaled));
      }
      std::vector<float> copy = a;
      CopyPart(inner(sum), inner(copy), SIZE_MAX);
      EXPECT_TRUE(SameBits(copy, sum));
    }
  });
}

TEST(VectorOpsTest, EveryTargetFindsOneBadValueAnywhere) {
  ForEachTarget([] {
    constexpr size_t kSize = 37;
    const std::vector<float> largest(kSize, -FLT_MAX);
    EXPECT_TRUE(AllFinite(largest));
    EXPECT_TRUE(std::isfinite(SquaredNorm(largest)));
    for (const float bad : {NAN, -NAN, INFINITY, -INFINITY}) {
      for (size_t i = 0; i < kSize; ++i) {
        std::vector<float> values(kSize, 1);
        values[i] = bad;
        EXPECT_FALSE(AllFinite(values));
        EXPECT_FALSE(std::isfinite(SquaredNorm(values)));
        EXPECT_FALSE(Sum({{values}}, {}).first_finite);
        EXPECT_FALSE(Sum({{values}, {largest}}, {}).first_finite);
        std::vector<float> ones(kSize, 1);
        const SumFacts second_is_bad = Sum({{ones}, {values}}, ones);
        EXPECT_TRUE(second_is_bad.first_finite && !std::isfinite(second_is_bad.squared_norm));
        EXPECT_FALSE(Sum({{values}, {largest}}, values).first_finite);
      }
    }
    std::vector<float> sum = largest;
    const SumFacts overflow = Sum({{sum}, {largest}}, sum);
    EXPECT_TRUE(overflow.first_finite && std::isinf(overflow.squared_norm));
  });
}

TEST(VectorOpsTest, EveryTargetRoundsToTheNearestBf16) {
  // As bits: an f32, and what it becomes.
  const std::vector<std::pair<uint32_t, uint32_t>> cases = {
      {0x3f807fff, 0x3f800000}, {0x3f808000, 0x3f800000}, {0x3f808001, 0x3f810000},
      {0x3f818000, 0x3f820000}, {0xbfffffff, 0xc0000000}, {0x80000000, 0x80000000},
      {0x00018000, 0x00020000}, {0x7f7fffff, 0x7f800000}, {0xff800000, 0xff800000},
      {0x7fffffff, 0x7fc00000}, {0xffc00001, 0x7fc00000}};
  ForEachTarget([&] {
    for (const size_t size : kAwkwardSizes) {
      std::vector<float> values;
      std::vector<float> expected;
      for (size_t i = 0; i < size; ++i) {
        values.push_back(std::bit_cast<float>(cases[i % cases.size()].first));
        expected.push_back(std::bit_cast<float>(cases[i % cases.size()].second));
      }
      std::vector<float> packed(PackedBf16Size(size));
      std::vector<float> unpacked(size);
      PackBf16({values}, packed);
      UnpackBf16(packed, unpacked);
      EXPECT_TRUE(SameBits(unpacked, expected));
      RoundToBf16({values}, values);
      EXPECT_TRUE(SameBits(values, expected));
    }
  });
}

}  // namespace
}  // namespace pawl
