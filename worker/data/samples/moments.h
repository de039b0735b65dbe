#ifndef PAWL_WORKER_DATA_SAMPLES_MOMENTS_H_
#define PAWL_WORKER_DATA_SAMPLES_MOMENTS_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace pawl {

// The mean and spread of a column. Its sums have over 100 bits, so that a large offset does not
// drown the spread, and the way that samples are shared among files does not show in a float.
class Moments {
 public:
  // NaN is left out.
  void Add(float value) {
    if (std::isnan(value)) return;
    ++count_;
    sum_.Add(value);
    squares_.Add(double{value} * value);
    least_ = std::min(least_, value);
    most_ = std::max(most_, value);
  }

  void Add(const Moments& other) {
    count_ += other.count_;
    for (const double part : {other.sum_.high, other.sum_.low}) sum_.Add(part);
    for (const double part : {other.squares_.high, other.squares_.low}) squares_.Add(part);
    least_ = std::min(least_, other.least_);
    most_ = std::max(most_, other.most_);
  }

  uint64_t count() const { return count_; }
  float Mean() const { return count_ == 0 ? 0 : static_cast<float>(sum_.value() / count_); }

  // The standard deviation, or 1 if the values are all the same.
  float Deviation() const {
    if (least_ >= most_) return 1;
    const long double mean = sum_.value() / count_;
    const long double variance = std::max(0.0L, squares_.value() / count_ - mean * mean);
    const auto deviation = static_cast<float>(std::sqrt(variance));
    return std::isnormal(deviation) ? deviation : 1;
  }

 private:
  // `low` collects what each addition to `high` rounds away.
  struct WideSum {
    void Add(double term) {
      const double sum = high + term;
      const double taken = sum - high;
      low += (high - (sum - taken)) + (term - taken);
      high = sum;
    }
    long double value() const { return static_cast<long double>(high) + low; }

    double high = 0;
    double low = 0;
  };

  uint64_t count_ = 0;
  WideSum sum_;
  WideSum squares_;
  float least_ = std::numeric_limits<float>::infinity();
  float most_ = -std::numeric_limits<float>::infinity();
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_SAMPLES_MOMENTS_H_
