#include "tools/pawl/run/policy/restart_policy.h"

#include <algorithm>

namespace pawl::run {

void RestartPolicy::OnStatus(const proto::RunStatus& status) {
  if (!status.idle() && status.step() <= highest_step_ &&
      status.checkpoint_step() <= newest_checkpoint_)
    return;
  highest_step_ = std::max(highest_step_, status.step());
  newest_checkpoint_ = std::max(newest_checkpoint_, status.checkpoint_step());
  for (History& history : children_) history.restarts = 0;
}

std::optional<Duration> RestartPolicy::OnFailure(size_t child, Duration lifetime, bool urgent) {
  History& history = children_[child];
  if (history.restarts >= max_restarts_) return std::nullopt;
  const bool progressed = history.restarts++ == 0;
  const Duration delay =
      lifetime >= kDecentLifetime || (urgent && progressed) ? Duration() : history.next_delay;
  history.next_delay = std::clamp(2 * delay, kFirstDelay, kLongestDelay);
  return delay;
}

}  // namespace pawl::run
