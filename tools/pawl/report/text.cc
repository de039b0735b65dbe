#include "tools/pawl/report/text.h"

#include <fmt/chrono.h>

#include <cmath>
#include <ctime>
#include <vector>

namespace pawl::report {

std::string Escape(std::string_view text) {
  std::string escaped;
  for (const unsigned char c : text) {
    if (c == '&' || c == '<' || c == '>' || c == '"' || c == '\'') {
      escaped += fmt::format("&#{};", static_cast<int>(c));
    } else if (c < ' ' && c != '\n' && c != '\t') {
      escaped += fmt::format("&#{};", 0x2400 + c);  // Unicode's picture of it.
    } else {
      escaped += static_cast<char>(c);
    }
  }
  return escaped;
}

std::string Shorten(std::string_view text, size_t characters) {
  std::vector<size_t> starts;
  for (size_t i = 0; i < text.size(); ++i) {
    if ((text[i] & 0xc0) != 0x80) starts.push_back(i);
  }
  if (starts.size() <= characters) return std::string(text);
  // Names differ at their ends, and messages end with their cause.
  const size_t tail = characters / 2;
  return fmt::format("{}…{}", text.substr(0, starts[characters - tail - 1]),
                     text.substr(starts[starts.size() - tail]));
}

std::string Grouped(uint64_t count) {
  if (count < 1000) return std::to_string(count);
  return fmt::format("{},{:03}", Grouped(count / 1000), count % 1000);
}

std::string Counted(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", Grouped(count), noun, count == 1 ? "" : "s");
}

std::string Figure(double value, int digits) {
  if (std::isnan(value)) return "NaN";
  const double size = std::abs(value);
  if (size >= std::pow(10, digits) - 0.5 && size < 1e9) {
    return (value < 0 ? "-" : "") + Grouped(std::llround(size));
  }
  return fmt::format("{:.{}g}", value, digits);
}

std::string Lasting(double seconds) {
  if (seconds == 0) return "0 s";
  if (seconds < 0.9995) return fmt::format("{:.0f} ms", seconds * 1000);
  if (seconds < 59.95) return fmt::format("{:.3g} s", seconds);
  const auto both = [](int64_t count, int base, std::string_view large, std::string_view small) {
    if (count % base == 0) return fmt::format("{} {}", count / base, large);
    return fmt::format("{} {} {} {}", count / base, large, count % base, small);
  };
  if (seconds < 3599.5) return both(std::llround(seconds), 60, "min", "s");
  if (seconds < 86370) return both(std::llround(seconds / 60), 60, "h", "min");
  return both(std::llround(seconds / 3600), 24, "d", "h");
}

std::string Date(double unix_seconds) {
  return fmt::format("{:%Y-%m-%d %H:%M:%S}", fmt::gmtime(static_cast<std::time_t>(unix_seconds)));
}

}  // namespace pawl::report
