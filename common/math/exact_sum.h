#ifndef PAWL_COMMON_MATH_EXACT_SUM_H_
#define PAWL_COMMON_MATH_EXACT_SUM_H_

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "proto/wire.pb.h"

namespace pawl {

// A sum of up to 2^32 numbers that are not negative, each cut to 24 bits. It is kept in integers,
// so it is the same in any order and any grouping: for the norm of rows, wherever they live.
class ExactSum {
 public:
  void Add(double value) {
    const auto bits = std::bit_cast<uint64_t>(value);
    const uint64_t exponent = (bits >> 52) & 0x7ff;
    if (exponent == 0) return;
    const uint64_t mantissa = (bits >> 29 & 0x7fffff) | 0x800000;
    bins_[exponent / kBinWidth] += mantissa << (exponent % kBinWidth);
  }

  void Add(const ExactSum& other) {
    for (uint32_t bin = 0; bin < kBins; ++bin) bins_[bin] += other.bins_[bin];
  }

  void Add(const proto::ExactSum& other) {
    for (int i = 0; i < std::min(other.bins_size(), other.sums_size()); ++i) {
      bins_[other.bins(i) % kBins] += other.sums(i);
    }
  }

  void Describe(proto::ExactSum& sum) const {
    for (uint32_t bin = 0; bin < kBins; ++bin) {
      if (bins_[bin] == 0) continue;
      sum.add_bins(bin);
      sum.add_sums(bins_[bin]);
    }
  }

  // Infinite if any number was not finite.
  double value() const {
    if (bins_.back() != 0) return std::numeric_limits<double>::infinity();
    double total = 0;
    for (int bin = 0; bin < static_cast<int>(kBins); ++bin) {
      if (bins_[bin] == 0) continue;
      total += std::ldexp(static_cast<double>(bins_[bin]), bin * kBinWidth - 1023 - 23);
    }
    return total;
  }

 private:
  static constexpr int kBinWidth = 8;
  static constexpr uint32_t kBins = 2048 / kBinWidth;

  std::array<uint64_t, kBins> bins_ = {};
};

}  // namespace pawl

#endif  // PAWL_COMMON_MATH_EXACT_SUM_H_
