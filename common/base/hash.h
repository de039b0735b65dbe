#ifndef PAWL_COMMON_BASE_HASH_H_
#define PAWL_COMMON_BASE_HASH_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct XXH3_state_s;

// XXH3-128, as its canonical 16 bytes. It detects accidents, not forgery.
namespace pawl {

inline constexpr size_t kHashBytes = 16;

std::string Hash(std::string_view bytes);

// The hash of bytes that come in pieces.
class Hasher {
 public:
  Hasher();

  void Add(std::string_view bytes);
  std::string Finish() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

// A sum of hashes modulo 2^128: the hash of a set, which can change one member at a time.
struct HashSum {
  static HashSum Of(std::string_view bytes);

  HashSum& operator+=(const HashSum& other) {
    high += other.high + (__builtin_add_overflow(low, other.low, &low) ? 1 : 0);
    return *this;
  }
  HashSum& operator-=(const HashSum& other) {
    high -= other.high + (__builtin_sub_overflow(low, other.low, &low) ? 1 : 0);
    return *this;
  }
  bool operator==(const HashSum&) const = default;

  uint64_t low = 0;
  uint64_t high = 0;
};

std::string ToHex(std::string_view bytes);

}  // namespace pawl

#endif  // PAWL_COMMON_BASE_HASH_H_
