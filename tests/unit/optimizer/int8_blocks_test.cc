#include <cfloat>
#include <cmath>

#include "common/math/int8_blocks.h"
#include "tests/unit/optimizer/targets.h"

namespace pawl {
namespace {

// The format in plain arithmetic. Results depend on every bit of it.
std::vector<float> PlainlyRounded(std::span<const float> values, float factor, uint32_t seed) {
  std::vector<float> rounded;
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t first = i / 64 * 64;
    float largest = 0;
    for (size_t k = first; k < std::min(first + 64, values.size()); ++k)
      largest = std::max(largest, std::abs(values[k] * factor));
    double scale = FLT_MIN;
    while (largest > 127 * scale) scale *= 2;
    uint32_t mixed = (seed + static_cast<uint32_t>(i)) * 0x9e3779b1;
    mixed = (mixed ^ mixed >> 15) * 0x85ebca6b;
    mixed = (mixed ^ mixed >> 13) * 0xc2b2ae35;
    const float steps = static_cast<float>(values[i] * factor / scale);
    const float whole = std::floor(steps + static_cast<float>(mixed >> 16) / 65536);
    rounded.push_back(static_cast<float>(whole * scale));
  }
  return rounded;
}

TEST(Int8Test, EveryTargetGivesTheBitsOfPlainArithmeticAndRoundsOnlyOnce) {
  ForEachTarget([] {
    Random random(1);
    for (const size_t size : {1, 3, 63, 64, 65, 200, 2048, 2049, 5000}) {
      SCOPED_TRACE(size);
      std::vector<float> values = RandomFloats(random, size, size % 2 == 0 ? 3 : 30);
      const std::vector<float> expected = PlainlyRounded(values, 0.3F, UINT32_MAX - 70);
      std::vector<float> packed(PackedInt8Size(size));
      std::vector<float> unpacked(size);
      PackInt8({values, 0.3F}, UINT32_MAX - 70, packed);
      UnpackInt8(packed, unpacked);
      EXPECT_TRUE(SameBits(unpacked, expected));
      RoundToInt8({values, 0.3F}, UINT32_MAX - 70, values);
      EXPECT_TRUE(SameBits(values, expected));
      RoundToInt8({values}, 12345, values);
      EXPECT_TRUE(SameBits(values, expected));
    }
  });
}

TEST(Int8Test, TheMeanIsRightAlsoFarBelowTheScale) {
  constexpr int kDraws = 20000;
  const std::vector<float> values = {127, -127, 0.3F, -0.01F, 0, 5.5F};
  std::vector<double> means(values.size());
  std::vector<float> rounded(values.size());
  for (int draw = 0; draw < kDraws; ++draw) {
    RoundToInt8({values}, static_cast<uint32_t>(Scramble(draw)), rounded);
    for (size_t i = 0; i < values.size(); ++i) {
      ASSERT_LT(std::abs(rounded[i] - values[i]), 1);
      means[i] += double{rounded[i]} / kDraws;
    }
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const double fraction = values[i] - std::floor(values[i]);
    EXPECT_NEAR(means[i], values[i], 4 * std::sqrt(fraction * (1 - fraction) / kDraws) + 1e-9);
  }
}

TEST(Int8Test, WhatIsNotFiniteStaysSoAndSpoilsOnlyItsBlock) {
  ForEachTarget([] {
    for (const float bad : {NAN, -INFINITY}) {
      std::vector<float> values(130, FLT_MIN);
      values[70] = bad;
      RoundToInt8({values}, 1, values);
      for (size_t i = 0; i < values.size(); ++i)
        EXPECT_TRUE(i / 64 == 1 ? std::isnan(values[i]) : values[i] == FLT_MIN) << i;
    }
  });
}

}  // namespace

}  // namespace pawl
