#ifndef PAWL_PS_COORDINATOR_ROUNDS_IDLE_STEPS_H_
#define PAWL_PS_COORDINATOR_ROUNDS_IDLE_STEPS_H_

#include <fmt/format.h>

#include <cstdint>
#include <utility>

#include "common/protocol/machine.h"

namespace pawl {

// Warns of a run in which most steps train nothing: once as soon as that is clear, and again at
// the finish. It counts the steps that this coordinator has committed, repeated ones included.
class IdleSteps {
 public:
  explicit IdleSteps(Outbox& outbox) : outbox_(outbox) {}

  void OnCommit(bool trained) {
    ++steps_;
    if (!trained) ++idle_;
    if (steps_ >= kStepsToJudge && mostly_idle() && !std::exchange(warned_, true)) Warn();
  }

  void OnFinish() {
    if (mostly_idle()) Warn();
  }

 private:
  // A loss scale that starts too high rightly costs the first few steps.
  static constexpr uint64_t kStepsToJudge = 50;

  bool mostly_idle() const { return idle_ > steps_ / 2; }

  void Warn() {
    outbox_.Note(fmt::format(
        "warning: {} of {} steps trained nothing: they were skipped for NaN or infinity, had a "
        "weight of 0, or had no gradient but zeros; check the learning rate, the loss scale, the "
        "labels and the backward pass",
        idle_, steps_));
  }

  Outbox& outbox_;
  uint64_t steps_ = 0;
  uint64_t idle_ = 0;
  bool warned_ = false;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_ROUNDS_IDLE_STEPS_H_
