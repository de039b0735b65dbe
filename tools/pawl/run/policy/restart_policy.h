#ifndef PAWL_TOOLS_PAWL_RUN_POLICY_RESTART_POLICY_H_
#define PAWL_TOOLS_PAWL_RUN_POLICY_RESTART_POLICY_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "common/base/clock.h"
#include "proto/wire.pb.h"

namespace pawl::run {

// Whether, and how soon, a child that failed is started again.
class RestartPolicy {
 public:
  static constexpr Duration kFirstDelay = std::chrono::milliseconds(100);
  static constexpr Duration kLongestDelay = std::chrono::seconds(3);
  // A child that lived this long is restarted at once.
  static constexpr Duration kDecentLifetime = std::chrono::seconds(10);

  RestartPolicy(size_t children, uint32_t max_restarts)
      : max_restarts_(max_restarts), children_(children) {}

  // A step beyond the highest ever seen, or a newer checkpoint, renews every child's allowance. So
  // does a run that is well and has nothing to do.
  void OnStatus(const proto::RunStatus& status);

  // The delay before the restart, or nothing if the child has used its allowance. One that is
  // `urgent` has no delay if the run has got further since its last failure.
  std::optional<Duration> OnFailure(size_t child, Duration lifetime, bool urgent = false);

 private:
  struct History {
    uint32_t restarts = 0;
    Duration next_delay{};
  };

  uint32_t max_restarts_;
  std::vector<History> children_;
  uint64_t highest_step_ = 0;
  uint64_t newest_checkpoint_ = 0;
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_POLICY_RESTART_POLICY_H_
