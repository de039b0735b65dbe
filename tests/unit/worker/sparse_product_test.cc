#include "worker/device/cpu/sparse_product.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "common/base/random.h"
#include "tests/unit/optimizer/targets.h"

namespace pawl {
namespace {

// Small whole numbers, whose sums are exact in any order.
struct Factors {
  Factors(int64_t rows, int64_t columns, int64_t depth, double density)
      : a(rows * depth), b(depth * columns), out(rows * columns, NAN) {
    Random random(rows);
    for (float& value : a) value = random.Uniform() < density ? 2.0f * random.Below(8) - 7 : 0;
    for (float& value : b) value = random.Below(15) - 7.0f;
    product = {rows, columns, depth, a.data(), false, b.data(), false, out.data()};
  }

  std::vector<float> Expected() const {
    const MatrixProduct& p = product;
    std::vector<float> expected(out.size());
    for (int64_t r = 0; r < p.rows; ++r) {
      for (int64_t d = 0; d < p.depth; ++d) {
        const float left = p.a[p.a_transposed ? d * p.rows + r : r * p.depth + d];
        for (int64_t c = 0; left != 0 && c < p.columns; ++c) {
          expected[r * p.columns + c] +=
              left * p.b[p.b_transposed ? c * p.depth + d : d * p.columns + c];
        }
      }
    }
    return expected;
  }

  std::vector<float> a, b, out;
  MatrixProduct product;
};

TEST(SparseProduct, IsExactForAwkwardShapesOnEveryInstructionSet) {
  ForEachTarget([] {
    SparseMultiplier multiplier("Haswell");
    for (const auto& [rows, columns, depth] : std::vector<std::array<int64_t, 3>>{
             {65, 128, 64}, {67, 129, 129}, {64, 131, 259}, {66, 256, 128}, {70, 199, 35}}) {
      for (const int transposed : {0, 1, 2, 3}) {
        Factors factors(rows, columns, depth, transposed == 1 ? 0.02 : 0.2);
        factors.product.a_transposed = (transposed & 1) != 0;
        factors.product.b_transposed = (transposed & 2) != 0;
        EXPECT_TRUE(multiplier.Multiply(factors.product));
        EXPECT_TRUE(factors.out == factors.Expected()) << rows << " rows, case " << transposed;
      }
    }
  });
}

#if defined(__x86_64__)
TEST(SparseProduct, RoundsAsFusedMultiplyAddsInOrderAtEveryVectorWidth) {
  Factors factors(32, 130, 200, 0.2);
  Random random(1);
  std::ranges::copy(RandomFloats(random, factors.b.size(), 8), factors.b.begin());
  std::vector<float> expected(factors.out.size());
  for (size_t i = 0; i < expected.size(); ++i) {
    for (size_t d = 0; d < 200; ++d) {
      expected[i] =
          std::fma(factors.a[i / 130 * 200 + d], factors.b[d * 130 + i % 130], expected[i]);
    }
  }
  ForEachTarget([&] {
    if ((hwy::SupportedTargets() & (HWY_AVX2 | HWY_AVX3)) == 0) return;
    EXPECT_TRUE(SparseMultiplier("Haswell").Multiply(factors.product));
    EXPECT_TRUE(factors.out == expected);
  });
}
#endif

TEST(SparseProduct, LeavesDenseAndSmallProductsToBlas) {
  SparseMultiplier multiplier("Haswell");
  EXPECT_FALSE(multiplier.Multiply(Factors(64, 128, 64, 0.9).product));
  EXPECT_FALSE(multiplier.Multiply(Factors(3, 128, 64, 0.1).product));
  EXPECT_FALSE(multiplier.Multiply(Factors(64, 3, 64, 0.1).product));
  EXPECT_FALSE(SparseMultiplier("Prescott").Multiply(Factors(64, 128, 64, 0.1).product));
}

TEST(SparseProduct, AZeroHidesNoNanOrInfinity) {
  Factors factors(64, 128, 64, 0);
  factors.a[0] = NAN;
  ASSERT_TRUE(SparseMultiplier("Haswell").Multiply(factors.product));
  EXPECT_TRUE(std::isnan(factors.out[127]));
  EXPECT_EQ(factors.out[128], 0);
  for (const float bad : {NAN, INFINITY}) {
    factors.b.back() = bad;
    EXPECT_FALSE(SparseMultiplier("Haswell").Multiply(factors.product));
  }
}

}  // namespace
}  // namespace pawl
