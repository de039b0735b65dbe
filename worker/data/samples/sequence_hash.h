#ifndef PAWL_WORKER_DATA_SAMPLES_SEQUENCE_HASH_H_
#define PAWL_WORKER_DATA_SAMPLES_SEQUENCE_HASH_H_

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/hash.h"

namespace pawl {

// A hash of items in order. Those of a sequence's parts join into that of the whole, wherever it
// was cut: it is a polynomial modulo a prime, with the items' hashes as coefficients. It detects
// accidents, not forgery.
class SequenceHash {
 public:
  void Add(std::string_view item) { Extend(HashSum::Of(item).low % kPrime, kBase); }
  void Add(const SequenceHash& rest) { Extend(rest.value_, rest.power_); }

  std::string Hex() const { return fmt::format("{:016x}", value_); }
  bool operator==(const SequenceHash&) const = default;

 private:
  static constexpr uint64_t kPrime = (uint64_t{1} << 61) - 1;
  static constexpr uint64_t kBase = 0x13c6ef372fe94f83;

  void Extend(uint64_t value, uint64_t power) {
    value_ = static_cast<uint64_t>((__uint128_t{value_} * power + value) % kPrime);
    power_ = static_cast<uint64_t>(__uint128_t{power_} * power % kPrime);
  }

  uint64_t value_ = 0;
  uint64_t power_ = 1;  // kBase to the number of items.
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_SAMPLES_SEQUENCE_HASH_H_
