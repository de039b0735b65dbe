#include "common/math/int8_blocks.h"

#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "common/math/simd_targets.h"

// Highway compiles this file once for each target.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/math/int8_blocks.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace pawl::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, kInt8Block>;
using Integers = hn::RebindToSigned<Floats>;
using Bytes = hn::Rebind<int8_t, Floats>;

// A scale is kept as a float's exponent.
constexpr int kFractionBits = 23;
constexpr uint8_t kNotFinite = 255;

float PowerOfTwo(int exponent) { return std::bit_cast<float>(exponent << kFractionBits); }

// The least scale of which no value is more than 127 times.
HWY_INLINE uint8_t ScaleOf(const float* values, float factor) {
  constexpr Floats d;
  constexpr Integers bits;
  // As integers, magnitudes sort with infinity and NaN last.
  auto most = hn::Zero(bits);
  for (size_t i = 0; i < kInt8Block; i += hn::Lanes(d)) {
    const auto value = hn::Mul(hn::LoadU(d, values + i), hn::Set(d, factor));
    most = hn::Max(most, hn::And(hn::BitCast(bits, value), hn::Set(bits, INT32_MAX)));
  }
  const int32_t largest = hn::GetLane(hn::MaxOfLanes(bits, most));
  if (largest >> kFractionBits == kNotFinite) return kNotFinite;
  // It carries into the exponent if the first bits are more than 127 / 64.
  constexpr int32_t kCarry = (1 << (kFractionBits - 6)) - 1;
  return static_cast<uint8_t>(std::max(((largest + kCarry) >> kFractionBits) - 6, 1));
}

// In [0, 1), with so few bits that its sum with a whole number up to 127 is exact.
HWY_INLINE auto Chances(uint32_t first) {
  constexpr hn::RebindToUnsigned<Floats> u;
  auto mixed = hn::Mul(hn::Iota(u, first), hn::Set(u, 0x9e3779b1));
  mixed = hn::Mul(hn::Xor(mixed, hn::ShiftRight<15>(mixed)), hn::Set(u, 0x85ebca6b));
  mixed = hn::Mul(hn::Xor(mixed, hn::ShiftRight<13>(mixed)), hn::Set(u, 0xc2b2ae35));
  const auto whole = hn::ConvertTo(Floats(), hn::BitCast(Integers(), hn::ShiftRight<16>(mixed)));
  return hn::Mul(whole, hn::Set(Floats(), 0x1p-16F));
}

HWY_INLINE uint8_t PackBlock(const float* values, float factor, uint32_t seed, int8_t* out) {
  constexpr Floats d;
  const uint8_t scale = ScaleOf(values, factor);
  if (scale == kNotFinite) {
    std::fill_n(out, kInt8Block, 0);
    return scale;
  }
  const auto inverse = hn::Set(d, PowerOfTwo(254 - scale));
  for (size_t i = 0; i < kInt8Block; i += hn::Lanes(d)) {
    const auto steps = hn::Mul(hn::Mul(hn::LoadU(d, values + i), hn::Set(d, factor)), inverse);
    const auto whole = hn::Floor(hn::Add(steps, Chances(seed + static_cast<uint32_t>(i))));
    hn::StoreU(hn::DemoteTo(Bytes(), hn::ConvertTo(Integers(), whole)), Bytes(), out + i);
  }
  return scale;
}

HWY_INLINE void UnpackBlock(const int8_t* in, uint8_t scale, float* values) {
  constexpr Floats d;
  const auto step =
      hn::Set(d, scale == kNotFinite ? std::numeric_limits<float>::quiet_NaN() : PowerOfTwo(scale));
  for (size_t i = 0; i < kInt8Block; i += hn::Lanes(d)) {
    const auto whole = hn::ConvertTo(d, hn::PromoteTo(Integers(), hn::LoadU(Bytes(), in + i)));
    hn::StoreU(hn::Mul(whole, step), d, values + i);
  }
}

void PackInt8Kernel(Scaled in, uint32_t seed, int8_t* out, uint8_t* scales) {
  size_t i = 0;
  for (; i + kInt8Block <= in.values.size(); i += kInt8Block)
    *scales++ = PackBlock(&in.values[i], in.factor, seed + static_cast<uint32_t>(i), out + i);
  if (i == in.values.size()) return;
  std::array<float, kInt8Block> last = {};
  std::array<int8_t, kInt8Block> bytes = {};
  std::ranges::copy(in.values.subspan(i), last.begin());
  *scales = PackBlock(last.data(), in.factor, seed + static_cast<uint32_t>(i), bytes.data());
  std::copy_n(bytes.begin(), in.values.size() - i, out + i);
}

void UnpackInt8Kernel(const int8_t* in, const uint8_t* scales, std::span<float> values) {
  size_t i = 0;
  for (; i + kInt8Block <= values.size(); i += kInt8Block)
    UnpackBlock(in + i, *scales++, &values[i]);
  if (i == values.size()) return;
  std::array<float, kInt8Block> last = {};
  std::array<int8_t, kInt8Block> bytes = {};
  std::copy_n(in + i, values.size() - i, bytes.begin());
  UnpackBlock(bytes.data(), *scales, last.data());
  std::copy_n(last.begin(), values.size() - i, &values[i]);
}

}  // namespace
}  // namespace pawl::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace pawl {

HWY_EXPORT(PackInt8Kernel);
HWY_EXPORT(UnpackInt8Kernel);

void RoundToInt8(Scaled values, uint32_t seed, std::span<float> rounded) {
  CHECK_EQ(values.values.size(), rounded.size());
  constexpr size_t kAtOnce = 32 * kInt8Block;
  std::array<float, kAtOnce / 2> room = {};
  for (size_t done = 0; done < rounded.size(); done += kAtOnce) {
    const size_t size = std::min(kAtOnce, rounded.size() - done);
    const std::span<float> packed = std::span(room).first(PackedInt8Size(size));
    PackInt8({values.values.subspan(done, size), values.factor}, seed + static_cast<uint32_t>(done),
             packed);
    UnpackInt8(packed, rounded.subspan(done, size));
  }
}

void PackInt8(Scaled values, uint32_t seed, std::span<float> packed) {
  const size_t size = values.values.size();
  CHECK_EQ(PackedInt8Size(size), packed.size());
  // The bytes that are left over must not carry stray memory.
  if (!packed.empty()) packed.back() = 0;
  HWY_DYNAMIC_DISPATCH(PackInt8Kernel)
  (values, seed, reinterpret_cast<int8_t*>(packed.data()),
   reinterpret_cast<uint8_t*>(packed.data()) + size);
}

void UnpackInt8(std::span<const float> packed, std::span<float> values) {
  CHECK_EQ(PackedInt8Size(values.size()), packed.size());
  HWY_DYNAMIC_DISPATCH(UnpackInt8Kernel)
  (reinterpret_cast<const int8_t*>(packed.data()),
   reinterpret_cast<const uint8_t*>(packed.data()) + values.size(), values);
}

}  // namespace pawl
#endif  // HWY_ONCE
