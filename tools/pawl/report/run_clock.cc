#include "tools/pawl/report/run_clock.h"

#include <algorithm>

namespace pawl::report {
namespace {

// The longest silences that count as running time.
constexpr double kRestartSeconds = 60;
constexpr double kSilenceSeconds = 30 * 60;
constexpr double kSilenceSpacings = 20;
constexpr double kSilenceBeforeStepsSeconds = 24 * 3600;

}  // namespace

double RunClock::Advance(double unix_seconds, Before before) {
  const double passed_s = unix_seconds - last_unix_s_.value_or(unix_seconds);
  last_unix_s_ = unix_seconds;
  double longest_s = kSilenceBeforeStepsSeconds;
  if (before != Before::kRunning) {
    longest_s =
        before == Before::kEnded ? 0 : std::max(kRestartSeconds, step_spacing_s_.value_or(0));
    step_unix_s_ = step_spacing_s_ = std::nullopt;
  } else if (step_spacing_s_) {
    longest_s = std::max(kSilenceSeconds, kSilenceSpacings * *step_spacing_s_);
  }
  if (passed_s < 0 || passed_s > longest_s) return passed_s;
  now_s_ += passed_s;
  return 0;
}

void RunClock::OnStep() {
  if (step_unix_s_ && last_unix_s_) step_spacing_s_ = std::max(0.0, *last_unix_s_ - *step_unix_s_);
  step_unix_s_ = last_unix_s_;
}

}  // namespace pawl::report
