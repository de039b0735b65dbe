#include "worker/models/report.h"

#include <cmath>
#include <string>

namespace pawl {
namespace {

void AddMetric(SliceReport& report, const std::string& name, double value, double weight,
               proto::Metric::Kind kind = proto::Metric::MEAN) {
  proto::Metric& metric = *report.add_metrics();
  metric.set_name(name);
  metric.set_value(value);
  metric.set_weight(weight);
  metric.set_kind(kind);
}

void AddRatio(SliceReport& report, const Batch& batch, std::span<const float> logits) {
  double predicted = 0;
  double actual = 0;
  for (size_t i = 0; i < logits.size(); ++i) {
    const double weight = batch.weights.empty() ? 1 : batch.weights[i];
    if (weight == 0) continue;
    predicted += weight * ProbabilityOf(logits[i]);
    actual += weight * batch.labels[i];
  }
  AddMetric(report, "predicted_to_actual", predicted, actual, proto::Metric::RATIO);
}

void AddRanking(SliceReport& report, const Batch& batch, std::span<const float> logits) {
  Ranking ranking;
  for (size_t i = 0; i < logits.size(); ++i) {
    if (batch.weights.empty()) {
      ranking.Add(logits[i], batch.labels[i] == 1);
    } else {
      ranking.Add(logits[i], batch.labels[i] == 1, batch.weights[i]);
    }
  }
  proto::Ranking& described = *report.add_rankings();
  described.set_name("auc");
  ranking.Describe(described);
}

void AddGroups(SliceReport& report, const Batch& batch, std::span<const float> logits) {
  proto::GroupedScores& grouped = *report.mutable_grouped();
  grouped.mutable_groups()->Add(batch.groups.begin(), batch.groups.end());
  grouped.mutable_scores()->Add(logits.begin(), logits.end());
  for (const int32_t label : batch.labels) grouped.add_labels(label == 1);
  grouped.mutable_weights()->Add(batch.weights.begin(), batch.weights.end());
}

}  // namespace

SliceReport ReportRegression(const Batch& batch, const Score& score) {
  SliceReport report;
  AddMetric(report, "loss", score.loss, TotalWeight(batch));
  AddMetric(report, "rmse", score.loss, TotalWeight(batch), proto::Metric::ROOT_OF_MEAN);
  return report;
}

SliceReport ReportClasses(const Batch& batch, const Score& score) {
  SliceReport report;
  AddMetric(report, "loss", score.loss, TotalWeight(batch));
  AddMetric(report, "accuracy", score.accuracy, TotalWeight(batch));
  return report;
}

SliceReport ReportTwoClasses(const Batch& batch, const Score& score,
                             std::span<const float> logits) {
  SliceReport report = ReportClasses(batch, score);
  AddRatio(report, batch, logits);
  AddRanking(report, batch, logits);
  if (!batch.groups.empty()) AddGroups(report, batch, logits);
  return report;
}

double ProbabilityOf(double logit) { return 1 / (1 + std::exp(-logit)); }

}  // namespace pawl
