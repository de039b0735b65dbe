#ifndef PAWL_PS_COORDINATOR_PROGRESS_H_
#define PAWL_PS_COORDINATOR_PROGRESS_H_

#include <algorithm>
#include <cstdint>

#include "common/base/clock.h"

namespace pawl {

// Tells a run that gets somewhere from one that goes round in circles.
class Progress {
 public:
  Time last() const { return last_; }

  void OnRecovery() { ++replays_; }

  void OnCommit(Time now, uint64_t step) {
    if (step > highest_step_) replays_ = 0;
    highest_step_ = std::max(highest_step_, step);
    OnWork(now);
  }

  void OnCheckpoint(Time now) {
    replays_ = 0;
    last_ = now;
  }

  // The run has saved all that it had to do, and is waiting for more.
  void OnIdle(Time now) { OnCheckpoint(now); }
  // Something short of a step, such as bytes loaded. It counts unless it has been done twice over.
  void OnWork(Time when) {
    if (replays_ <= 1) last_ = std::max(last_, when);
  }

 private:
  Time last_;
  uint64_t highest_step_ = 0;
  uint64_t replays_ = 0;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_PROGRESS_H_
