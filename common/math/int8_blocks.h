#ifndef PAWL_COMMON_MATH_INT8_BLOCKS_H_
#define PAWL_COMMON_MATH_INT8_BLOCKS_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/math/vector_ops.h"

namespace pawl {

// Floats as whole numbers from -127 to 127, in blocks that each have a power of two as their scale.
// A value is rounded up with the chance of its fraction, so the mean is right and no error need be
// carried over. The chance is drawn from `seed` and the value's position, the same on every CPU.
//
// Values that were rounded once stay as they are, whatever the seed. A block with NaN or infinity
// becomes all NaN. Results depend on all of this, so it must never change.
inline constexpr size_t kInt8Block = 64;

// `rounded` may be the values.
void RoundToInt8(Scaled values, uint32_t seed, std::span<float> rounded);

// In floats: a byte for each value, and then one for each block's scale.
inline size_t PackedInt8Size(size_t values) {
  return (values + (values + kInt8Block - 1) / kInt8Block + sizeof(float) - 1) / sizeof(float);
}
void PackInt8(Scaled values, uint32_t seed, std::span<float> packed);
void UnpackInt8(std::span<const float> packed, std::span<float> values);

}  // namespace pawl

#endif  // PAWL_COMMON_MATH_INT8_BLOCKS_H_
