#ifndef PAWL_COMMON_BASE_BYTES_H_
#define PAWL_COMMON_BASE_BYTES_H_

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <string>
#include <string_view>

// Numbers as stored on disk: little-endian, which is also how they lie in memory.
namespace pawl {

static_assert(std::endian::native == std::endian::little);

template <typename Number>
void AppendNumber(Number number, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

// `bytes` need not be aligned.
template <typename Number>
Number LoadNumber(const void* bytes) {
  Number number;
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

template <typename Number>
void StoreNumber(Number number, void* bytes) {
  std::memcpy(bytes, &number, sizeof number);
}

// Whether each float stands for a byte, as an exact buffer's do.
inline bool AllBytes(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) {
    return value >= 0 && value <= 255 && value == static_cast<float>(static_cast<int>(value));
  });
}

inline std::string_view BytesOf(std::span<const float> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

}  // namespace pawl

#endif  // PAWL_COMMON_BASE_BYTES_H_
