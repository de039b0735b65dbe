#include "common/base/clock.h"

#include <fmt/format.h>

#include <cstdint>

namespace pawl {

std::string FormatDuration(Duration duration) {
  const double seconds = ToSeconds(duration);
  if (seconds < 1) return fmt::format("{:.0f}ms", seconds * 1e3);
  if (seconds < 60) return fmt::format("{:.1f}s", seconds);
  const auto whole = static_cast<int64_t>(seconds);
  if (whole < 3600) return fmt::format("{}m{:02}s", whole / 60, whole % 60);
  return fmt::format("{}h{:02}m", whole / 3600, whole / 60 % 60);
}

}  // namespace pawl
