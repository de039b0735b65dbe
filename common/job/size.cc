#include "common/job/size.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "common/base/strings.h"

namespace pawl {

std::optional<double> ParseBytes(std::string_view text) {
  const size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const std::optional<double> number = ParseNumber<double>(text.substr(0, digits));
  const std::string unit = LowerCase(TrimBlanks(text.substr(digits)));
  if (!number || unit.empty()) return std::nullopt;
  const size_t power = std::string_view("kmgt").find(unit[0]);
  const std::string rest = unit.substr(1);
  if (power == std::string_view::npos ||
      !(rest.empty() || rest == "i" || rest == "b" || rest == "ib"))
    return std::nullopt;
  return std::floor(std::ldexp(*number, 10 * static_cast<int>(power + 1)));
}

}  // namespace pawl
