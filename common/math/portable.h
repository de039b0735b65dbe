#ifndef PAWL_COMMON_MATH_PORTABLE_H_
#define PAWL_COMMON_MATH_PORTABLE_H_

#include <cstdint>
#include <numbers>

// Functions whose results reach the weights. libm's pow and cos pick their code by CPU and differ
// in the last bit, so these use only operations that IEEE 754 defines exactly.
namespace pawl {

constexpr double IntegerPower(double base, uint64_t exponent) {
  double power = 1;
  for (; exponent != 0; exponent >>= 1) {
    if ((exponent & 1) != 0) power *= base;
    base *= base;
  }
  return power;
}

// (1 + cos(pi * x)) / 2 for x in [0, 1]: exactly 1 at 0, and exactly 0 at 1.
constexpr double RaisedCosine(double x) {
  // That is cos^2(pi x / 2), and sin^2(pi (1 - x) / 2). Taking the form with the smaller angle
  // makes the Taylor series short, and keeps the relative error small as the value nears 0.
  const bool cosine = x <= 0.5;
  const double angle = std::numbers::pi / 2 * (cosine ? x : 1 - x);
  double series = 1;
  for (int power = cosine ? 18 : 19; power > 1; power -= 2) {
    series = 1 - series * (angle * angle) / (power * (power - 1));
  }
  const double root = cosine ? series : series * angle;
  return root * root;
}

}  // namespace pawl

#endif  // PAWL_COMMON_MATH_PORTABLE_H_
