#include "common/model/dtype.h"

#include <gtest/gtest.h>

#include <cmath>
#include <optional>

namespace pawl {
namespace {

template <typename To, typename From>
std::optional<To> Converted(std::string_view from, From value, std::string_view to) {
  To converted{};
  const bool fits = ConvertFloats(from, std::as_bytes(std::span(&value, 1)), to,
                                  std::as_writable_bytes(std::span(&converted, 1)));
  return fits ? std::optional(converted) : std::nullopt;
}

TEST(Dtype, EachHalfSurvivesF32AndTiesGoToEven) {
  for (const char* dtype : {"F16", "BF16"}) {
    const auto wide = [&](uint32_t bits) {
      return Converted<float>(dtype, static_cast<uint16_t>(bits), kF32).value();
    };
    const auto narrow = [&](float value) {
      return Converted<uint16_t>(kF32, value, dtype).value();
    };
    for (uint32_t bits = 0; bits < 0xffff; ++bits) {
      const float value = wide(bits);
      if (std::isnan(value)) {
        ASSERT_TRUE(std::isnan(wide(narrow(value))));
        continue;
      }
      ASSERT_EQ(narrow(value), bits);
      const float next = wide(bits + 1);
      if (!std::isfinite(next)) continue;
      const float middle = value + (next - value) / 2;
      ASSERT_EQ(narrow(middle), bits + bits % 2) << dtype;
      ASSERT_EQ(narrow(std::nextafter(middle, value)), bits) << dtype;
      ASSERT_EQ(narrow(std::nextafter(middle, next)), bits + 1) << dtype;
    }
  }
}

TEST(Dtype, AnOverflowIsReported) {
  EXPECT_EQ(Converted<uint16_t>(kF32, 65519.0F, "F16"), 0x7bff);
  EXPECT_EQ(Converted<uint16_t>(kF32, -65520.0F, "F16"), std::nullopt);
  EXPECT_EQ(Converted<uint16_t>(kF32, 3.4e38F, "BF16"), std::nullopt);
  EXPECT_EQ(Converted<float>("F64", 1e39, kF32), std::nullopt);
}

}  // namespace
}  // namespace pawl
