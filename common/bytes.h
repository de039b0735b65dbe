#ifndef PAWL_COMMON_BYTES_H_
#define PAWL_COMMON_BYTES_H_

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
Number LoadNumber(const char* bytes) {
  Number number;
  std::memcpy(&number, bytes, sizeof number);
  return number;
}

inline std::string_view BytesOf(std::span<const float> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

}  // namespace pawl

#endif  // PAWL_COMMON_BYTES_H_
