#include "common/model/dtype.h"

#include <glog/logging.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "common/base/bytes.h"

namespace pawl {
namespace {

double LoadF32(const std::byte* bytes) { return LoadNumber<float>(bytes); }

double LoadF64(const std::byte* bytes) { return LoadNumber<double>(bytes); }

double LoadBf16(const std::byte* bytes) {
  return std::bit_cast<float>(uint32_t{LoadNumber<uint16_t>(bytes)} << 16);
}

double LoadF16(const std::byte* bytes) {
  const uint32_t half = LoadNumber<uint16_t>(bytes);
  const uint32_t exponent = (half >> 10) & 0x1f;
  const uint32_t fraction = half & 0x3ff;
  const uint32_t wide_exponent = exponent == 0x1f ? 0xff : exponent + (127 - 15);
  const float magnitude = exponent == 0
                              ? static_cast<float>(fraction) * 0x1p-24F
                              : std::bit_cast<float>(wide_exponent << 23 | fraction << 13);
  return (half & 0x8000) != 0 ? -magnitude : magnitude;
}

// Drops the lowest `count` bits, to the nearest and ties to even.
uint32_t RoundOffBits(uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

void StoreF32(float value, std::byte* bytes) { StoreNumber(value, bytes); }

void StoreF64(float value, std::byte* bytes) { StoreNumber<double>(value, bytes); }

void StoreBf16(float value, std::byte* bytes) {
  const uint32_t bits =
      std::isnan(value) ? 0x7fc0 : RoundOffBits(std::bit_cast<uint32_t>(value), 16);
  StoreNumber(static_cast<uint16_t>(bits), bytes);
}

void StoreF16(float value, std::byte* bytes) {
  constexpr uint32_t kInfinity = 0x7c00;
  const float magnitude = std::abs(value);
  uint32_t half = 0x7e00;  // NaN
  if (magnitude < 0x1p-14F) {
    half = static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  } else if (!std::isnan(value)) {
    const uint32_t rebiased = std::bit_cast<uint32_t>(magnitude) - ((127U - 15) << 23);
    half = std::min(RoundOffBits(rebiased, 13), kInfinity);
  }
  StoreNumber(static_cast<uint16_t>(std::signbit(value) ? half | 0x8000 : half), bytes);
}

struct Dtype {
  std::string_view name;
  uint64_t bytes;
  // Null unless it converts.
  double (*load)(const std::byte*) = nullptr;
  void (*store)(float, std::byte*) = nullptr;
};

constexpr std::array<Dtype, 16> kDtypes = {{{"BOOL", 1},
                                            {"U8", 1},
                                            {"I8", 1},
                                            {"F8_E4M3", 1},
                                            {"F8_E5M2", 1},
                                            {"U16", 2},
                                            {"I16", 2},
                                            {"F16", 2, LoadF16, StoreF16},
                                            {"BF16", 2, LoadBf16, StoreBf16},
                                            {"U32", 4},
                                            {"I32", 4},
                                            {kF32, 4, LoadF32, StoreF32},
                                            {"U64", 8},
                                            {"I64", 8},
                                            {"F64", 8, LoadF64, StoreF64},
                                            {"C64", 8}}};

Dtype FindDtype(std::string_view name) {
  const auto* const found = std::ranges::find(kDtypes, name, &Dtype::name);
  return found == kDtypes.end() ? Dtype{name, 0} : *found;
}

}  // namespace

uint64_t DtypeBytes(std::string_view dtype) { return FindDtype(dtype).bytes; }

bool IsFloatDtype(std::string_view dtype) { return FindDtype(dtype).load != nullptr; }

bool ConvertFloats(std::string_view from, std::span<const std::byte> values, std::string_view to,
                   std::span<std::byte> converted) {
  const Dtype source = FindDtype(from);
  const Dtype target = FindDtype(to);
  CHECK(source.load != nullptr && target.load != nullptr) << from << " to " << to;
  const size_t count = values.size() / source.bytes;
  CHECK_EQ(count * target.bytes, converted.size());
  if (from == to) {
    std::ranges::copy(values, converted.begin());
    return true;
  }
  bool fits = true;
  for (size_t i = 0; i < count; ++i) {
    const double value = source.load(&values[i * source.bytes]);
    std::byte* place = &converted[i * target.bytes];
    target.store(static_cast<float>(value), place);
    fits = fits && std::isinf(target.load(place)) == std::isinf(value);
  }
  return fits;
}

}  // namespace pawl
