#ifndef PAWL_COMMON_MATH_SIMD_TARGETS_H_
#define PAWL_COMMON_MATH_SIMD_TARGETS_H_

// Include before any Highway header. It leaves AVX-512, AVX2, SSE4, NEON and the scalar fallback.
// Each further target is another compilation, and SVE's vectors cannot be kept in arrays.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)

#endif  // PAWL_COMMON_MATH_SIMD_TARGETS_H_
