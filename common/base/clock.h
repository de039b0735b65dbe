#ifndef PAWL_COMMON_BASE_CLOCK_H_
#define PAWL_COMMON_BASE_CLOCK_H_

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>

namespace pawl {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::steady_clock::time_point;

inline Time Now() { return std::chrono::steady_clock::now(); }

// Saturates at ten years, so that sums and small multiples of durations cannot overflow.
inline Duration FromSeconds(double seconds) {
  constexpr double kLongestSeconds = 3.2e8;
  return Duration(
      static_cast<Duration::rep>((seconds > 0 ? std::min(seconds, kLongestSeconds) : 0) * 1e9));
}

inline double ToSeconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

// For messages: "250ms", "4.2s", "3m05s", "2h10m".
std::string FormatDuration(Duration duration);

// Time as a process experienced it. A gap between two readings counts for at most `longest_gap`,
// so a process that was paused does not blame others for their silence.
class RunningClock {
 public:
  explicit RunningClock(Duration longest_gap) : longest_gap_(longest_gap) {}

  void Observe(Time monotonic) {
    if (last_) now_ += std::min<Duration>(monotonic - *last_, longest_gap_);
    last_ = monotonic;
  }

  // Starts at Time().
  Time now() const { return now_; }

 private:
  Duration longest_gap_;
  std::optional<Time> last_;
  Time now_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_BASE_CLOCK_H_
