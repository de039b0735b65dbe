#include "worker/data/rows/rounded_ids.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "common/base/strings.h"

namespace pawl {

bool IsBeyondExactIntegers(std::string_view text, int bits) {
  double number = 0;
  const char* const end = text.data() + text.size();
  return std::from_chars(text.data(), end, number).ptr == end && std::isfinite(number) &&
         std::abs(number) >= std::ldexp(1.0, bits);
}

std::string RoundedIdMessage(std::string_view text) {
  return fmt::format(
      "'{}' is a float too large to tell neighbouring ids apart; write the column as integers or "
      "strings from its source. pandas makes floats of integers with a null, unless their dtype is "
      "\"Int64\"",
      Excerpt(text));
}

}  // namespace pawl
