#include "common/math/evaluation.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "common/base/limits.h"

namespace pawl {

Status CheckGroupedSamples(uint64_t samples, uint64_t most) {
  if (samples <= most) return {};
  return Status::BadInput(fmt::format(
      "data.group: gauc keeps every sample in memory, and the evaluation has more than {}; "
      "evaluate on fewer, or without data.group",
      most));
}

SliceReport ReportOfMeans(const std::map<std::string, double>& means,
                          const std::map<std::string, double>& weights) {
  SliceReport report;
  for (const auto& [name, value] : means) {
    proto::Metric& metric = *report.add_metrics();
    metric.set_name(name);
    metric.set_value(value);
    if (weights.contains(name)) metric.set_weight(weights.at(name));
  }
  return report;
}

void MetricSums::Add(const MetricList& metrics, double samples) {
  for (const proto::Metric& metric : metrics) {
    const double weight = metric.has_weight() ? metric.weight() : samples;
    Sum& sum = sums_.try_emplace(metric.name(), Sum{.kind = metric.kind()}).first->second;
    if (sum.kind == proto::Metric::RATIO) {
      sum.values += metric.value();
    } else if (weight != 0) {  // Else its value may be 0 / 0.
      sum.values += metric.value() * weight;
    }
    sum.weight += weight;
  }
}

MetricList MetricSums::Metrics() const {
  MetricList metrics;
  for (const auto& [name, sum] : sums_) {
    if (sum.weight == 0) continue;
    const double mean = sum.values / sum.weight;
    proto::Metric& metric = *metrics.Add();
    metric.set_name(name);
    metric.set_value(sum.kind == proto::Metric::ROOT_OF_MEAN ? std::sqrt(mean) : mean);
  }
  return metrics;
}

Status Evaluation::Add(uint64_t slice, double samples, const SliceReport& report) {
  if (slice < summed_slices_ || early_.contains(slice)) return {};
  early_[slice] = {report.metrics(), samples};
  for (; early_.contains(summed_slices_); ++summed_slices_) {
    const auto next = early_.extract(summed_slices_);
    sums_.Add(next.mapped().metrics, next.mapped().samples);
  }
  for (const proto::Ranking& ranking : report.rankings()) {
    rankings_[ranking.name().empty() ? "auc" : ranking.name()].Add(ranking);
    if (rankings_.size() > kMaxMetrics) {
      return Status::BadInput(fmt::format("an evaluation has at most {} AUCs", kMaxMetrics));
    }
  }
  grouped_samples_ += report.grouped().groups_size();
  PAWL_RETURN_IF_ERROR(CheckGroupedSamples(grouped_samples_, most_grouped_samples_));
  grouped_.Add(report.grouped());
  return {};
}

MetricList Evaluation::Finish() {
  MetricList metrics = sums_.Metrics();
  const auto add = [&](const std::string& name, std::optional<double> value) {
    if (!value) return;
    // Where some slices gave a number under an AUC's name, the AUC stands.
    const auto taken = std::ranges::find(metrics, name, &proto::Metric::name);
    proto::Metric& metric = taken != metrics.end() ? *taken : *metrics.Add();
    metric.set_name(name);
    metric.set_value(*value);
  };
  for (const auto& [name, ranking] : rankings_) add(name, ranking.Auc());
  add("gauc", grouped_.MeanAuc());
  return metrics;
}

}  // namespace pawl
