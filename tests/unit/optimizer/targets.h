#ifndef PAWL_TESTS_UNIT_OPTIMIZER_TARGETS_H_
#define PAWL_TESTS_UNIT_OPTIMIZER_TARGETS_H_

#include "common/math/simd_targets.h"
// After the choice of targets.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <cstring>
#include <span>
#include <vector>

#include "common/base/random.h"

namespace pawl {

// Lengths around every vector width.
inline constexpr size_t kAwkwardSizes[] = {0, 1, 3, 4, 7, 8, 15, 16, 17, 31, 33, 63, 257};

// Runs `body` once with each compiled Highway target that this CPU supports.
template <typename Body>
void ForEachTarget(const Body& body) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

// Values of both signs that span 2^binades.
inline std::vector<float> RandomFloats(Random& random, size_t size, int binades = 1) {
  std::vector<float> values(size);
  for (float& value : values) {
    const int exponent = static_cast<int>(random.Below(binades)) - binades / 2;
    value = static_cast<float>(std::ldexp(2 * random.Uniform() - 1, exponent));
  }
  return values;
}

inline bool SameBits(std::span<const float> a, std::span<const float> b) {
  return a.size() == b.size() &&
         (a.empty() || std::memcmp(a.data(), b.data(), a.size_bytes()) == 0);
}

}  // namespace pawl

#endif  // PAWL_TESTS_UNIT_OPTIMIZER_TARGETS_H_
