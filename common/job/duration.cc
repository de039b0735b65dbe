#include "common/job/duration.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "common/base/strings.h"

namespace pawl {

std::optional<double> ParseSeconds(std::string_view text) {
  static constexpr std::pair<std::string_view, double> kUnitsInMs[] = {
      {"ms", 1}, {"s", 1e3}, {"m", 60e3}, {"h", 3600e3}, {"d", 86400e3}};
  double total_ms = 0;
  bool first = true;
  text = TrimBlanks(text);
  do {
    double amount = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), amount);
    if (error != std::errc() || !std::isfinite(amount) || amount < 0) return std::nullopt;
    text = TrimBlanks(text.substr(end - text.data()));
    if (first && text.empty()) return amount;
    first = false;
    const auto* unit = std::ranges::find_if(
        kUnitsInMs, [&](const auto& known) { return text.starts_with(known.first); });
    if (unit == std::end(kUnitsInMs)) return std::nullopt;
    total_ms += amount * unit->second;
    text = TrimBlanks(text.substr(unit->first.size()));
  } while (!text.empty());
  return total_ms / 1e3;
}

}  // namespace pawl
