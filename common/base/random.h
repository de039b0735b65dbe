#ifndef PAWL_COMMON_BASE_RANDOM_H_
#define PAWL_COMMON_BASE_RANDOM_H_

#include <cstdint>

namespace pawl {

inline constexpr uint64_t kGoldenGamma = 0x9e3779b97f4a7c15;

// SplitMix64's finaliser: a bijection in which every input bit affects every output bit.
constexpr uint64_t Scramble(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// An independent seed for each `stream`. Results depend on it, so it must never change.
constexpr uint64_t DeriveSeed(uint64_t seed, uint64_t stream) {
  return Scramble(Scramble(seed + kGoldenGamma) + stream * kGoldenGamma);
}

// A seeded generator that, unlike <random>'s distributions, is the same in every build.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t Next() { return Scramble(state_ += kGoldenGamma); }
  // In [0, 1).
  double Uniform() { return static_cast<double>(Next() >> 11) * 0x1p-53; }
  // In [0, bound).
  uint64_t Below(uint64_t bound) { return Next() % bound; }

 private:
  uint64_t state_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_BASE_RANDOM_H_
