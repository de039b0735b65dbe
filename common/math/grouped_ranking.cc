#include "common/math/grouped_ranking.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "common/math/ranking.h"

namespace pawl {

void GroupedRanking::Add(const proto::GroupedScores& scores) {
  const int size = std::min({scores.groups_size(), scores.scores_size(), scores.labels_size()});
  for (int i = 0; i < size; ++i) {
    const float weight = i < scores.weights_size() ? scores.weights(i) : 1;
    if (!std::isfinite(weight) || weight <= 0) continue;
    has_nan_ = has_nan_ || std::isnan(scores.scores(i));
    samples_.push_back(
        {scores.groups(i), AscendingBits(scores.scores(i)), scores.labels(i) ? weight : -weight});
  }
}

std::optional<double> GroupedRanking::MeanAuc() {
  if (has_nan_) return std::nan("");
  // By weight too, so that the order of each sum is fixed.
  std::sort(samples_.begin(), samples_.end(), [](const Sample& a, const Sample& b) {
    return std::tie(a.group, a.score, a.weight) < std::tie(b.group, b.score, b.weight);
  });
  double sum = 0;
  double weight = 0;
  const auto end = samples_.end();
  for (auto next = samples_.begin(); next != end;) {
    const int64_t group = next->group;
    RocArea area;
    while (next != end && next->group == group) {
      const uint32_t score = next->score;
      double negatives = 0;
      double positives = 0;
      for (; next != end && next->group == group && next->score == score; ++next) {
        (next->weight < 0 ? negatives : positives) += std::abs(next->weight);
      }
      area.AddTie(negatives, positives);
    }
    if (const std::optional<double> auc = area.value()) {
      sum += *auc * area.weight();
      weight += area.weight();
    }
  }
  if (weight == 0) return std::nullopt;
  return sum / weight;
}

}  // namespace pawl
