#ifndef PAWL_COMMON_PROTOCOL_REJECTIONS_H_
#define PAWL_COMMON_PROTOCOL_REJECTIONS_H_

#include <fmt/format.h>

#include <bit>
#include <cstdint>
#include <string_view>

#include "common/protocol/machine.h"

namespace pawl {

// Counts what a listener drops, and tells the log less and less often.
class Rejections {
 public:
  void Add(Outbox& outbox, std::string_view listener, std::string_view what) {
    constexpr uint64_t kAlwaysLogged = 16;
    if (++count_ <= kAlwaysLogged || std::has_single_bit(count_)) {
      outbox.Note(fmt::format("warning: {} dropped {} ({} so far)", listener, what, count_));
    }
  }

 private:
  uint64_t count_ = 0;
};

}  // namespace pawl

#endif  // PAWL_COMMON_PROTOCOL_REJECTIONS_H_
