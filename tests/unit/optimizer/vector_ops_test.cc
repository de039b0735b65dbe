#include "common/math/vector_ops.h"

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
        sum[i] += b[i];
        scaled[i] *= 0.3F;
      }
      EXPECT_EQ(SquaredNorm(inner(a)), OrderedSquaredNorm(inner(a)));
      for (const bool in_place : {false, true}) {
        std::vector<float> out = a;
        Add(in_place ? inner(out) : inner(a), inner(b), inner(out));
        EXPECT_TRUE(SameBits(out, sum));
        out = a;
        EXPECT_EQ(AddAndSquaredNorm(inner(b), in_place ? inner(out) : inner(a), inner(out)),
                  OrderedSquaredNorm(inner(sum)));
        EXPECT_TRUE(SameBits(out, sum));
      }
      std::vector<float> out = a;
      EXPECT_TRUE(ScaleAndCheck(inner(out), 0.3F));
      EXPECT_TRUE(SameBits(out, scaled));
    }
  });
}

TEST(VectorOpsTest, FindsOneNonFiniteValueAnywhere) {
  ForEachTarget([] {
    const std::vector<float> largest(37, -FLT_MAX);
    EXPECT_TRUE(AllFinite(largest));
    EXPECT_TRUE(std::isfinite(SquaredNorm(largest)));
    for (size_t i = 0; i < largest.size(); ++i) {
      SCOPED_TRACE(i);
      std::vector<float> values(largest.size(), 1);
      for (const float bad : {NAN, -NAN, INFINITY, -INFINITY}) {
        values[i] = bad;
        EXPECT_FALSE(AllFinite(values));
        EXPECT_FALSE(std::isfinite(SquaredNorm(values)));
        EXPECT_FALSE(ScaleAndCheck(values, 0));
      }
      values[i] = FLT_MAX;
      EXPECT_FALSE(ScaleAndCheck(values, 2));
      values[i] = FLT_MAX;
      EXPECT_FALSE(std::isfinite(AddAndSquaredNorm(values, values, values)));
    }
  });
}

}  // namespace
}  // namespace pawl
