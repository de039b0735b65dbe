#include "common/math/evaluation.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "common/base/limits.h"
#include "common/base/random.h"

namespace pawl {
namespace {

using Values = std::map<std::string, double>;

struct Sample {
  int64_t group = 0;
  float score = 0;
  bool label = false;
  float weight = 1;
};

Values Finish(Evaluation& evaluation) {
  Values values;
  for (const proto::Metric& metric : evaluation.Finish()) {
    EXPECT_TRUE(values.emplace(metric.name(), metric.value()).second) << metric.name();
  }
  return values;
}

void AddMetric(SliceReport& report, const std::string& name, proto::Metric::Kind kind, double value,
               double weight) {
  proto::Metric& metric = *report.add_metrics();
  metric.set_name(name);
  metric.set_kind(kind);
  metric.set_value(value);
  metric.set_weight(weight);
}

SliceReport ReportOf(std::span<const Sample> samples) {
  SliceReport report = ReportOfMeans({{"first", samples[0].weight}});
  Ranking ranking;
  for (const Sample& sample : samples) {
    ranking.Add(sample.score, sample.label, sample.weight);
    report.mutable_grouped()->add_groups(sample.group);
    report.mutable_grouped()->add_scores(sample.score);
    report.mutable_grouped()->add_labels(sample.label);
    report.mutable_grouped()->add_weights(sample.weight);
  }
  ranking.Describe(*report.add_rankings());
  return report;
}

// By the definition. NaN without both classes.
double PairwiseAuc(std::span<const Sample> samples) {
  double ordered = 0;
  double pairs = 0;
  for (const Sample& high : samples) {
    for (const Sample& low : samples) {
      if (!high.label || low.label) continue;
      const double weight = double{high.weight} * low.weight;
      pairs += weight;
      ordered += weight * (high.score == low.score ? 0.5 : high.score > low.score);
    }
  }
  return ordered / pairs;
}

double PairwiseGauc(std::span<const Sample> samples) {
  std::map<int64_t, std::vector<Sample>> groups;
  for (const Sample& sample : samples) groups[sample.group].push_back(sample);
  double sum = 0;
  double total = 0;
  for (const auto& [group, members] : groups) {
    const double auc = PairwiseAuc(members);
    if (std::isnan(auc)) continue;
    for (const Sample& member : members) {
      sum += auc * member.weight;
      total += member.weight;
    }
  }
  return sum / total;
}

TEST(EvaluationTest, WeightedAucsFollowTheDefinitionInAnyOrderAndDespiteRepeats) {
  for (const double scale : {1e-40, 1e-3, 1.0, 1e30}) {
    Random random(5);
    std::vector<Sample> samples(400);
    for (Sample& sample : samples) {
      sample = {
          .group = static_cast<int64_t>(random.Below(90)) - 45,
          .score = static_cast<float>(random.Below(9)) - 4,
          .label = random.Below(3) == 0,
          .weight = static_cast<float>(scale * random.Below(4) * std::exp(9 * random.Uniform()))};
    }
    const auto evaluate = [&](const std::vector<int>& order) {
      Evaluation evaluation;
      for (const int slice : order) {
        const auto part = std::span(samples).subspan(slice * 80, 80);
        EXPECT_TRUE(evaluation.Add(slice, 80, ReportOf(part)).ok());
      }
      return Finish(evaluation);
    };
    const Values values = evaluate({0, 1, 2, 3, 4});
    EXPECT_NEAR(values.at("auc"), PairwiseAuc(samples), 1e-12);
    EXPECT_NEAR(values.at("gauc"), PairwiseGauc(samples), 1e-12);
    EXPECT_EQ(evaluate({4, 2, 2, 0, 3, 0, 1, 4}), values);
  }
}

TEST(EvaluationTest, EachKindCombinesItsSlices) {
  SliceReport first = ReportOfMeans({{"mean", 1}, {"never", NAN}}, {{"never", 0}});
  AddMetric(first, "root", proto::Metric::ROOT_OF_MEAN, 1, 5);
  AddMetric(first, "ratio", proto::Metric::RATIO, 2, 0);
  AddMetric(first, "over_nothing", proto::Metric::RATIO, 2, 0);
  SliceReport second = ReportOfMeans({{"mean", 5}});
  AddMetric(second, "root", proto::Metric::ROOT_OF_MEAN, 9, 3);
  AddMetric(second, "ratio", proto::Metric::RATIO, 4, 4);
  Evaluation evaluation;
  ASSERT_TRUE(evaluation.Add(0, 3, first).ok());
  ASSERT_TRUE(evaluation.Add(1, 1, second).ok());
  EXPECT_EQ(Finish(evaluation), (Values{{"mean", 2}, {"ratio", 1.5}, {"root", 2}}));
}

TEST(EvaluationTest, AScoreOfNanShowsAndOneClassHasNoGauc) {
  Evaluation one_class;
  ASSERT_TRUE(one_class.Add(0, 2, ReportOf({{{1, 0, true}, {2, 1, false}}})).ok());
  EXPECT_FALSE(Finish(one_class).contains("gauc"));
  Evaluation broken;
  ASSERT_TRUE(broken.Add(0, 2, ReportOf({{{1, NAN, true}, {1, 1, false}}})).ok());
  EXPECT_TRUE(std::isnan(Finish(broken).at("gauc")));
}

TEST(EvaluationTest, WhatIsMalformedIsPassedOver) {
  SliceReport report = ReportOf({{{1, 2, true}, {1, 1, false}}});
  proto::GroupedScores& grouped = *report.mutable_grouped();
  for (const float weight : {NAN, INFINITY, -1.0F}) {
    grouped.add_groups(1);
    grouped.add_scores(0);
    grouped.add_labels(true);
    grouped.add_weights(weight);
  }
  grouped.add_groups(1);
  report.mutable_rankings(0)->add_bins(~0U);
  AddMetric(report, "auc", proto::Metric::MEAN, 7, 1);
  Evaluation evaluation;
  ASSERT_TRUE(evaluation.Add(0, 2, report).ok());
  EXPECT_EQ(Finish(evaluation), (Values{{"auc", 1}, {"first", 1}, {"gauc", 1}}));
}

TEST(EvaluationTest, ItsMemoryHasLimits) {
  const SliceReport two = ReportOf({{{1, 2, true}, {1, 1, false}}});
  Evaluation evaluation(4);
  for (const int slice : {0, 1, 1}) EXPECT_TRUE(evaluation.Add(slice, 2, two).ok());
  EXPECT_TRUE(evaluation.Add(2, 2, two).message().starts_with("data.group"));

  SliceReport many;
  for (uint64_t i = 0; i <= kMaxMetrics; ++i) many.add_rankings()->set_name(std::to_string(i));
  EXPECT_EQ(Evaluation().Add(0, 1, many).code(), Status::Code::kBadInput);
}

}  // namespace
}  // namespace pawl
