#include "common/math/ranking.h"

#include <algorithm>
#include <bit>

namespace pawl {
namespace {

constexpr int kRankingBits = 20;

}  // namespace

void Ranking::Add(float score, bool positive) {
  constexpr uint32_t kSign = 1U << 31;
  const auto bits = std::bit_cast<uint32_t>(score == 0 ? 0.0F : score);
  const uint32_t ascending = (bits & kSign) != 0 ? ~bits : bits | kSign;
  ++counts_[ascending >> (32 - kRankingBits)][positive ? 1 : 0];
}

void Ranking::Add(const proto::Ranking& other) {
  const int size = std::min({other.bins_size(), other.negatives_size(), other.positives_size()});
  for (int i = 0; i < size; ++i) {
    std::array<uint64_t, 2>& counts = counts_[other.bins(i) % (1U << kRankingBits)];
    counts[0] += other.negatives(i);
    counts[1] += other.positives(i);
  }
}

void Ranking::Describe(proto::Ranking& ranking) const {
  for (const auto& [bin, counts] : counts_) {
    ranking.add_bins(bin);
    ranking.add_negatives(counts[0]);
    ranking.add_positives(counts[1]);
  }
}

std::optional<double> Ranking::Auc() const {
  double negatives = 0;
  double positives = 0;
  double ordered_pairs = 0;
  for (const auto& [bin, counts] : counts_) {
    ordered_pairs += static_cast<double>(counts[1]) * (negatives + 0.5 * counts[0]);
    negatives += static_cast<double>(counts[0]);
    positives += static_cast<double>(counts[1]);
  }
  if (negatives == 0 || positives == 0) return std::nullopt;
  return ordered_pairs / (negatives * positives);
}

}  // namespace pawl
