#include "common/math/ranking.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace pawl {
namespace {

constexpr int kRankingBits = 20;
constexpr uint32_t kBins = 1U << kRankingBits;
constexpr uint32_t kScales = 64;
constexpr uint32_t kExponentsInAScale = 8;
constexpr int kFractionBits = 23;
constexpr int kExponentBias = 127;

uint32_t KeyOf(float score, uint32_t scale) {
  return (AscendingBits(score) >> (32 - kRankingBits)) * kScales + scale;
}

double WeightOf(uint64_t count, uint32_t scale) {
  const auto value = static_cast<double>(count);
  if (scale == 0) return value;
  return std::ldexp(
      value, static_cast<int>((scale - 1) * kExponentsInAScale) - kExponentBias - kFractionBits);
}

}  // namespace

uint32_t AscendingBits(float score) {
  constexpr uint32_t kSign = 1U << 31;
  const auto bits = std::bit_cast<uint32_t>(score == 0 ? 0.0F : score);
  return (bits & kSign) != 0 ? ~bits : bits | kSign;
}

void Ranking::Add(float score, bool positive) { ++counts_[KeyOf(score, 0)][positive ? 1 : 0]; }

void Ranking::Add(float score, bool positive, float weight) {
  if (weight == 0) return;
  constexpr uint32_t kLeadingOne = 1U << kFractionBits;
  const auto bits = std::bit_cast<uint32_t>(weight);
  const uint32_t exponent = std::max(bits >> kFractionBits, 1U);
  const uint64_t mantissa = bits < kLeadingOne ? bits : bits % kLeadingOne + kLeadingOne;
  counts_[KeyOf(score, 1 + exponent / kExponentsInAScale)][positive ? 1 : 0] +=
      mantissa << (exponent % kExponentsInAScale);
}

void Ranking::Add(const proto::Ranking& other) {
  const int size = std::min({other.bins_size(), other.negatives_size(), other.positives_size()});
  for (int i = 0; i < size; ++i) {
    const uint32_t bin = other.bins(i) % kBins;
    const uint32_t scale = other.bins(i) / kBins % kScales;
    std::array<uint64_t, 2>& counts = counts_[bin * kScales + scale];
    counts[0] += other.negatives(i);
    counts[1] += other.positives(i);
  }
}

void Ranking::Describe(proto::Ranking& ranking) const {
  for (const auto& [key, counts] : counts_) {
    ranking.add_bins(key % kScales * kBins + key / kScales);
    ranking.add_negatives(counts[0]);
    ranking.add_positives(counts[1]);
  }
}

std::optional<double> Ranking::Auc() const {
  RocArea area;
  for (auto next = counts_.begin(); next != counts_.end();) {
    const uint32_t bin = next->first / kScales;
    double negatives = 0;
    double positives = 0;
    for (; next != counts_.end() && next->first / kScales == bin; ++next) {
      negatives += WeightOf(next->second[0], next->first % kScales);
      positives += WeightOf(next->second[1], next->first % kScales);
    }
    area.AddTie(negatives, positives);
  }
  return area.value();
}

}  // namespace pawl
