#include "common/math/vector_ops.h"

#include <glog/logging.h>

#include <cstdint>

#include "common/math/simd_targets.h"

// Highway compiles this file once for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/math/vector_ops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace pawl::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Element i of a norm goes to partial sum i % kNormLanes, whatever the vector width. Clipping makes
// results depend on this order, so it must never change.
constexpr size_t kNormLanes = 16;

// Checks whole vectors from `i` on, after scaling them into `scaled` if kScale, and advances `i`.
template <bool kScale, typename D>
HWY_INLINE bool FiniteFrom(D d, size_t& i, const float* values, size_t size, float factor,
                           float* scaled) {
  // As integers, magnitudes sort with infinity and NaN last.
  constexpr int32_t kInfinityBits = 0x7f800000;
  const hn::RebindToSigned<D> bits;
  auto largest = hn::Zero(bits);
  for (; i + hn::Lanes(d) <= size; i += hn::Lanes(d)) {
    auto value = hn::LoadU(d, values + i);
    if constexpr (kScale) {
      value = hn::Mul(value, hn::Set(d, factor));
      hn::StoreU(value, d, scaled + i);
    }
    largest = hn::Max(largest, hn::And(hn::BitCast(bits, value), hn::Set(bits, INT32_MAX)));
  }
  return hn::AllTrue(bits, hn::Lt(largest, hn::Set(bits, kInfinityBits)));
}

template <bool kScale>
HWY_INLINE bool Finite(const float* values, size_t size, float factor, float* scaled) {
  size_t i = 0;
  const bool body = FiniteFrom<kScale>(hn::ScalableTag<float>(), i, values, size, factor, scaled);
  const bool tail = FiniteFrom<kScale>(hn::CappedTag<float, 1>(), i, values, size, factor, scaled);
  return body && tail;
}

// The squared norm of `a`, or if kAdd that of a + b, which is stored in `sum`.
template <bool kAdd>
HWY_INLINE double SumSquares(const float* a, const float* b, float* sum, size_t size) {
  using Wide = hn::CappedTag<double, kNormLanes>;
  constexpr Wide wide;
  constexpr hn::Rebind<float, Wide> narrow;
  constexpr size_t kWidth = hn::MaxLanes(wide);
  constexpr size_t kVectors = kNormLanes / kWidth;

  hn::Vec<Wide> totals[kVectors];
  for (auto& total : totals) total = hn::Zero(wide);
  const size_t body = size - size % kNormLanes;
  for (size_t block = 0; block < body; block += kNormLanes) {
    // Unrolled so that the totals stay in registers.
#pragma GCC unroll 16
    for (size_t k = 0; k < kVectors; ++k) {
      const size_t i = block + k * kWidth;
      auto value = hn::LoadU(narrow, a + i);
      if constexpr (kAdd) {
        value = hn::Add(value, hn::LoadU(narrow, b + i));
        hn::StoreU(value, narrow, sum + i);
      }
      const auto widened = hn::PromoteTo(wide, value);
      totals[k] = hn::Add(totals[k], hn::Mul(widened, widened));
    }
  }

  double lanes[kNormLanes];
#pragma GCC unroll 16
  for (size_t k = 0; k < kVectors; ++k) hn::StoreU(totals[k], wide, lanes + k * kWidth);
  for (size_t i = body; i < size; ++i) {
    float value = a[i];
    if constexpr (kAdd) {
      value += b[i];
      sum[i] = value;
    }
    lanes[i - body] += static_cast<double>(value) * value;
  }
  for (size_t half = kNormLanes / 2; half > 0; half /= 2) {
    for (size_t k = 0; k < half; ++k) lanes[k] += lanes[k + half];
  }
  return lanes[0];
}

bool ScaleKernel(float* values, size_t size, float factor) {
  return Finite<true>(values, size, factor, values);
}

bool FiniteKernel(const float* values, size_t size) {
  return Finite<false>(values, size, 1, nullptr);
}

void AddKernel(const float* a, const float* b, float* sum, size_t size) {
  const hn::ScalableTag<float> d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= size; i += hn::Lanes(d)) {
    hn::StoreU(hn::Add(hn::LoadU(d, a + i), hn::LoadU(d, b + i)), d, sum + i);
  }
  for (; i < size; ++i) sum[i] = a[i] + b[i];
}

double NormKernel(const float* values, size_t size) {
  return SumSquares<false>(values, nullptr, nullptr, size);
}

double AddNormKernel(const float* a, const float* b, float* sum, size_t size) {
  return SumSquares<true>(a, b, sum, size);
}

}  // namespace
}  // namespace pawl::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pawl {

HWY_EXPORT(ScaleKernel);
HWY_EXPORT(FiniteKernel);
HWY_EXPORT(AddKernel);
HWY_EXPORT(NormKernel);
HWY_EXPORT(AddNormKernel);

bool ScaleAndCheck(std::span<float> values, float factor) {
  return HWY_DYNAMIC_DISPATCH(ScaleKernel)(values.data(), values.size(), factor);
}

bool AllFinite(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(FiniteKernel)(values.data(), values.size());
}

void Add(std::span<const float> a, std::span<const float> b, std::span<float> sum) {
  CHECK(a.size() == sum.size() && b.size() == sum.size());
  HWY_DYNAMIC_DISPATCH(AddKernel)(a.data(), b.data(), sum.data(), sum.size());
}

double SquaredNorm(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(NormKernel)(values.data(), values.size());
}

double AddAndSquaredNorm(std::span<const float> a, std::span<const float> b, std::span<float> sum) {
  CHECK(a.size() == sum.size() && b.size() == sum.size());
  return HWY_DYNAMIC_DISPATCH(AddNormKernel)(a.data(), b.data(), sum.data(), sum.size());
}

}  // namespace pawl
#endif  // HWY_ONCE
