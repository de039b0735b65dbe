#ifndef PAWL_COMMON_MODEL_DTYPE_H_
#define PAWL_COMMON_MODEL_DTYPE_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

// The types of a tensor's values, by their names in safetensors.
namespace pawl {

inline constexpr std::string_view kF32 = "F32";

// The size of one value, or 0 if the name is unknown.
uint64_t DtypeBytes(std::string_view dtype);

// Whether it is F16, BF16, F32 or F64, which convert to each other.
bool IsFloatDtype(std::string_view dtype);

// Converts between two such types by way of f32, to the nearest value and ties to even. The spans
// hold equally many values, and need no alignment. Returns false if a finite one became infinite.
[[nodiscard]] bool ConvertFloats(std::string_view from, std::span<const std::byte> values,
                                 std::string_view to, std::span<std::byte> converted);

}  // namespace pawl

#endif  // PAWL_COMMON_MODEL_DTYPE_H_
