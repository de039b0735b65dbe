#include "common/math/ranking.h"

#include <gtest/gtest.h>

#include <cmath>

#include "common/base/random.h"
#include "common/math/exact_sum.h"

namespace pawl {
namespace {

TEST(RankingTest, SlicesAddUpToTheShareOfPairsInOrder) {
  Random random(1);
  std::vector<float> scores[2];
  Ranking whole;
  for (int slice = 0; slice < 5; ++slice) {
    Ranking part;
    for (int i = 0; i < 200; ++i) {
      const int label = random.Below(4) == 0 ? 1 : 0;
      scores[label].push_back(static_cast<float>(4 * random.Uniform() - 3 + label));
      part.Add(scores[label].back(), label == 1);
    }
    proto::Ranking message;
    part.Describe(message);
    whole.Add(message);
  }
  double ordered = 0;
  double close = 0;  // Enough to share a bin.
  for (const float negative : scores[0]) {
    for (const float positive : scores[1]) {
      ordered += positive > negative ? 1 : 0;
      close += std::abs(positive - negative) < std::abs(positive) / 2048 ? 1 : 0;
    }
  }
  const auto pairs = static_cast<double>(scores[0].size() * scores[1].size());
  ASSERT_LT(close / pairs, 1e-3);
  EXPECT_NEAR(whole.Auc().value() * pairs, ordered, close / 2);
}

TEST(RankingTest, ATieCountsHalfAndOneClassHasNoArea) {
  Ranking ranking;
  ranking.Add(0.0F, true);
  EXPECT_EQ(ranking.Auc(), std::nullopt);
  ranking.Add(-0.0F, false);
  EXPECT_EQ(ranking.Auc(), 0.5);
  ranking.Add(-INFINITY, false);
  EXPECT_EQ(ranking.Auc(), 0.75);
}

TEST(ExactSumTest, DependsOnNeitherOrderNorGrouping) {
  Random random(2);
  std::vector<double> values(1000);
  for (double& value : values)
    value = std::ldexp(random.Uniform(), static_cast<int>(random.Below(60)) - 30);
  ExactSum forward;
  double plain = 0;
  for (const double value : values) {
    forward.Add(value);
    plain += value;
  }
  ExactSum grouped;
  for (size_t first = 0; first < 7; ++first) {
    ExactSum group;
    for (size_t i = first; i < values.size(); i += 7) group.Add(values[i]);
    proto::ExactSum message;
    group.Describe(message);
    grouped.Add(message);
  }
  EXPECT_EQ(grouped.value(), forward.value());
  EXPECT_NEAR(forward.value(), plain, plain * 0x1p-23);
  forward.Add(NAN);
  EXPECT_EQ(forward.value(), INFINITY);
}

}  // namespace
}  // namespace pawl
