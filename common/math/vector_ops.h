#ifndef PAWL_COMMON_MATH_VECTOR_OPS_H_
#define PAWL_COMMON_MATH_VECTOR_OPS_H_

#include <span>

// Vectorised passes over floats, chosen at run time. Each gives the same bits on every CPU.
// Spans have equal sizes and need no alignment; an output may be one of the inputs.
namespace pawl {

// Multiplies in place, and returns whether every product is finite.
[[nodiscard]] bool ScaleAndCheck(std::span<float> values, float factor);

[[nodiscard]] bool AllFinite(std::span<const float> values);

void Add(std::span<const float> a, std::span<const float> b, std::span<float> sum);

// The sum of squares in f64, which is finite exactly when every value is.
double SquaredNorm(std::span<const float> values);

// Add, then SquaredNorm of the sum, in one pass.
double AddAndSquaredNorm(std::span<const float> a, std::span<const float> b, std::span<float> sum);

}  // namespace pawl

#endif  // PAWL_COMMON_MATH_VECTOR_OPS_H_
