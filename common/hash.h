#ifndef PAWL_COMMON_HASH_H_
#define PAWL_COMMON_HASH_H_

#include <cstddef>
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

std::string ToHex(std::string_view bytes);

}  // namespace pawl

#endif  // PAWL_COMMON_HASH_H_
