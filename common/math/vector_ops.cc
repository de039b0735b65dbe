#include "common/math/vector_ops.h"

#include <glog/logging.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "common/math/simd_targets.h"

// Highway compiles this file once for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/math/vector_ops.cc"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace pawl::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Element i of a norm goes to partial sum i % kNormLanes, whatever the vector width. Clipping makes
// results depend on this order, so it must never change.
constexpr size_t kNormLanes = 16;
constexpr size_t kCacheLineBytes = 64;
// As integers, magnitudes sort with infinity and NaN last.
constexpr int32_t kInfinityBits = 0x7f800000;

template <typename D>
HWY_INLINE auto Magnitude(D /*d*/, hn::Vec<D> value) {
  const hn::RebindToSigned<D> bits;
  return hn::And(hn::BitCast(bits, value), hn::Set(bits, INT32_MAX));
}

// Checks whole vectors from `i` on, and advances `i`.
template <typename D>
HWY_INLINE bool FiniteFrom(D d, size_t& i, const float* values, size_t size) {
  const hn::RebindToSigned<D> bits;
  auto largest = hn::Zero(bits);
  for (; i + hn::Lanes(d) <= size; i += hn::Lanes(d)) {
    largest = hn::Max(largest, Magnitude(d, hn::LoadU(d, values + i)));
  }
  return hn::AllTrue(bits, hn::Lt(largest, hn::Set(bits, kInfinityBits)));
}

bool FiniteKernel(const float* values, size_t size) {
  size_t i = 0;
  const bool body = FiniteFrom(hn::ScalableTag<float>(), i, values, size);
  return FiniteFrom(hn::CappedTag<float, 1>(), i, values, size) && body;
}

template <bool kAdd, bool kStore>
HWY_INLINE SumFacts SumAll(const Terms terms, float* sum) {
  using Wide = hn::CappedTag<double, kNormLanes>;
  constexpr Wide wide;
  constexpr hn::Rebind<float, Wide> narrow;
  constexpr hn::Rebind<int32_t, Wide> bits;
  constexpr size_t kWidth = hn::MaxLanes(wide);
  constexpr size_t kVectors = kNormLanes / kWidth;
  const float* a = terms.first.values.data();
  const float* b = terms.second.values.data();
  const size_t size = terms.first.values.size();

  hn::Vec<Wide> totals[kVectors];
  for (auto& total : totals) total = hn::Zero(wide);
  auto largest = hn::Zero(bits);
  const size_t body = size - size % kNormLanes;
  for (size_t block = 0; block < body; block += kNormLanes) {
    // Unrolled so that the totals stay in registers.
#pragma GCC unroll 16
    for (size_t k = 0; k < kVectors; ++k) {
      const size_t i = block + k * kWidth;
      auto value = hn::Mul(hn::LoadU(narrow, a + i), hn::Set(narrow, terms.first.factor));
      if constexpr (kAdd) {
        if constexpr (kStore) largest = hn::Max(largest, Magnitude(narrow, value));
        value =
            hn::Add(value, hn::Mul(hn::LoadU(narrow, b + i), hn::Set(narrow, terms.second.factor)));
      }
      if constexpr (kStore) hn::StoreU(value, narrow, sum + i);
      // The square of a float is exact in f64, so it is the same whether or not this is fused.
      const auto widened = hn::PromoteTo(wide, value);
      totals[k] = hn::MulAdd(widened, widened, totals[k]);
    }
  }

  bool first_finite = hn::AllTrue(bits, hn::Lt(largest, hn::Set(bits, kInfinityBits)));
  double lanes[kNormLanes];
#pragma GCC unroll 16
  for (size_t k = 0; k < kVectors; ++k) hn::StoreU(totals[k], wide, lanes + k * kWidth);
  for (size_t i = body; i < size; ++i) {
    float value = a[i] * terms.first.factor;
    first_finite = first_finite && std::isfinite(value);
    if constexpr (kAdd) value += b[i] * terms.second.factor;
    if constexpr (kStore) sum[i] = value;
    lanes[i - body] += static_cast<double>(value) * value;
  }
  for (size_t half = kNormLanes / 2; half > 0; half /= 2) {
    for (size_t k = 0; k < half; ++k) lanes[k] += lanes[k + half];
  }
  if (std::isfinite(lanes[0])) return {lanes[0], true};
  return {lanes[0], kAdd && (kStore ? first_finite : FiniteKernel(a, size))};
}

SumFacts SumKernel(const Terms& terms, float* sum) {
  if (terms.second.values.empty()) {
    return sum != nullptr ? SumAll<false, true>(terms, sum) : SumAll<false, false>(terms, sum);
  }
  return sum != nullptr ? SumAll<true, true>(terms, sum) : SumAll<true, false>(terms, sum);
}

// The bf16 of each product, in the low half of its lane.
template <typename D>
HWY_INLINE auto Bf16Bits(D d, const float* values, float factor) {
  const hn::RebindToUnsigned<D> u;
  const hn::RebindToSigned<D> s;
  const auto value = hn::Mul(hn::LoadU(d, values), hn::Set(d, factor));
  const auto bits = hn::BitCast(u, value);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(u, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(bits, hn::Add(odd, hn::Set(u, 0x7fff))));
  return hn::IfThenElse(hn::Gt(Magnitude(d, value), hn::Set(s, kInfinityBits)), hn::Set(s, 0x7fc0),
                        hn::BitCast(s, rounded));
}

template <typename D>
HWY_INLINE size_t RoundFrom(D d, size_t i, Scaled in, float* out) {
  for (; i + hn::Lanes(d) <= in.values.size(); i += hn::Lanes(d)) {
    const auto bits = hn::ShiftLeft<16>(Bf16Bits(d, in.values.data() + i, in.factor));
    hn::StoreU(hn::BitCast(d, bits), d, out + i);
  }
  return i;
}

void RoundKernel(Scaled in, float* out) {
  RoundFrom(hn::CappedTag<float, 1>(), RoundFrom(hn::ScalableTag<float>(), 0, in, out), in, out);
}

template <typename D>
HWY_INLINE size_t PackFrom(D d, size_t i, Scaled in, uint16_t* out) {
  const hn::Rebind<uint16_t, D> half;
  for (; i + hn::Lanes(d) <= in.values.size(); i += hn::Lanes(d)) {
    hn::StoreU(hn::DemoteTo(half, Bf16Bits(d, in.values.data() + i, in.factor)), half, out + i);
  }
  return i;
}

void PackKernel(Scaled in, uint16_t* out) {
  PackFrom(hn::CappedTag<float, 1>(), PackFrom(hn::ScalableTag<float>(), 0, in, out), in, out);
}

template <typename D>
HWY_INLINE size_t UnpackFrom(D d, size_t i, const uint16_t* in, std::span<float> out) {
  const hn::Rebind<uint16_t, D> half;
  const hn::RebindToUnsigned<D> u;
  for (; i + hn::Lanes(d) <= out.size(); i += hn::Lanes(d)) {
    const auto bits = hn::ShiftLeft<16>(hn::PromoteTo(u, hn::LoadU(half, in + i)));
    hn::StoreU(hn::BitCast(d, bits), d, out.data() + i);
  }
  return i;
}

void UnpackKernel(const uint16_t* in, std::span<float> out) {
  UnpackFrom(hn::CappedTag<float, 1>(), UnpackFrom(hn::ScalableTag<float>(), 0, in, out), in, out);
}

void StreamKernel(const float* in, float* out, size_t size) {
  const hn::ScalableTag<float> d;
  size_t i = 0;
  for (; i < size && reinterpret_cast<uintptr_t>(out + i) % kCacheLineBytes != 0; ++i)
    out[i] = in[i];
  for (; i + hn::Lanes(d) <= size; i += hn::Lanes(d)) hn::Stream(hn::LoadU(d, in + i), d, out + i);
  for (; i < size; ++i) out[i] = in[i];
  hwy::FlushStream();
}

}  // namespace
}  // namespace pawl::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pawl {

HWY_EXPORT(FiniteKernel);
HWY_EXPORT(SumKernel);
HWY_EXPORT(RoundKernel);
HWY_EXPORT(PackKernel);
HWY_EXPORT(UnpackKernel);
HWY_EXPORT(StreamKernel);

SumFacts Sum(const Terms& terms, std::span<float> sum) {
  const size_t size = terms.first.values.size();
  CHECK(terms.second.values.empty() || terms.second.values.size() == size);
  CHECK(sum.empty() || sum.size() == size);
  return HWY_DYNAMIC_DISPATCH(SumKernel)(terms, sum.empty() ? nullptr : sum.data());
}

bool AllFinite(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(FiniteKernel)(values.data(), values.size());
}

void RoundToBf16(Scaled values, std::span<float> rounded) {
  CHECK_EQ(values.values.size(), rounded.size());
  HWY_DYNAMIC_DISPATCH(RoundKernel)(values, rounded.data());
}

void PackBf16(Scaled values, std::span<float> packed) {
  CHECK_EQ(PackedBf16Size(values.values.size()), packed.size());
  // The half that an odd count leaves over must not carry stray memory.
  if (!packed.empty()) std::memset(&packed.back(), 0, sizeof(float));
  HWY_DYNAMIC_DISPATCH(PackKernel)(values, reinterpret_cast<uint16_t*>(packed.data()));
}

void UnpackBf16(std::span<const float> packed, std::span<float> values) {
  CHECK_EQ(PackedBf16Size(values.size()), packed.size());
  HWY_DYNAMIC_DISPATCH(UnpackKernel)(reinterpret_cast<const uint16_t*>(packed.data()), values);
}

void CopyPart(std::span<const float> values, std::span<float> copy, size_t whole) {
  constexpr size_t kFloatsThatFitInCache = 2 << 20;
  CHECK_EQ(values.size(), copy.size());
  if (whole > kFloatsThatFitInCache) {
    HWY_DYNAMIC_DISPATCH(StreamKernel)(values.data(), copy.data(), values.size());
  } else {
    std::ranges::copy(values, copy.begin());
  }
}

}  // namespace pawl
#endif  // HWY_ONCE
