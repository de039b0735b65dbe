#ifndef PAWL_TESTS_FUZZ_CHOICES_H_
#define PAWL_TESTS_FUZZ_CHOICES_H_

#include <google/protobuf/message.h>

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace pawl::fuzz {

// A fuzzer's bytes, read as decisions. Past the end, every byte is 0.
class Choices {
 public:
  explicit Choices(std::string_view bytes) : bytes_(bytes) {}

  bool empty() const { return bytes_.empty(); }

  uint8_t Byte();
  size_t Below(size_t bound) { return Byte() % bound; }
  // A length in one byte, and then that many.
  std::string_view Bytes();
  // Mostly near `old` or near a power of two.
  uint64_t Integer(uint64_t old);
  double Real();

 private:
  std::string_view Take(size_t count);
  uint64_t Word();

  std::string_view bytes_;
};

// Sets, adds or removes one value at any depth. Unlike a change to the encoded bytes, this leaves
// the rest of the message as it was.
void Edit(Choices& choices, google::protobuf::Message& message);

}  // namespace pawl::fuzz

#endif  // PAWL_TESTS_FUZZ_CHOICES_H_
