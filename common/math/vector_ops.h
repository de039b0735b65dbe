#ifndef PAWL_COMMON_MATH_VECTOR_OPS_H_
#define PAWL_COMMON_MATH_VECTOR_OPS_H_

#include <cstddef>
#include <span>

// Vectorised passes over floats, chosen at run time. Each gives the same bits on every CPU.
// Spans have equal sizes and need no alignment; an output may be one of the inputs.
namespace pawl {

// Values that are still to be multiplied, which the next pass over them does for nothing.
struct Scaled {
  std::span<const float> values;
  float factor = 1;
};

// first + second, each product rounded before they are added. `second` may be empty.
struct Terms {
  Scaled first;
  Scaled second;
};

struct SumFacts {
  double squared_norm = 0;   // Finite exactly when every element of the sum is.
  bool first_finite = true;  // Still known after the sum has taken the first term's place.
};

// The sum, its norm and its checks in one pass. If `sum` is empty, nothing is stored.
SumFacts Sum(const Terms& terms, std::span<float> sum);

// The sum of squares in f64, which is finite exactly when every value is.
inline double SquaredNorm(std::span<const float> values) {
  return Sum({{values}}, {}).squared_norm;
}

[[nodiscard]] bool AllFinite(std::span<const float> values);

// To the nearest bf16, ties to even. NaN stays NaN.
void RoundToBf16(Scaled values, std::span<float> rounded);

// The same, with two values in the room of each float. `packed` does not overlap the values.
inline size_t PackedBf16Size(size_t values) { return (values + 1) / 2; }
void PackBf16(Scaled values, std::span<float> packed);
void UnpackBf16(std::span<const float> packed, std::span<float> values);

// One part of a copy of `whole` floats. It passes the cache by if the whole would not fit there.
void CopyPart(std::span<const float> values, std::span<float> copy, size_t whole);

}  // namespace pawl

#endif  // PAWL_COMMON_MATH_VECTOR_OPS_H_
