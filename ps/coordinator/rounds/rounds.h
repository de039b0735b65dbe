#ifndef PAWL_PS_COORDINATOR_ROUNDS_ROUNDS_H_
#define PAWL_PS_COORDINATOR_ROUNDS_ROUNDS_H_

#include <cstdint>

#include "proto/checkpoint.pb.h"
#include "ps/coordinator/rounds/task_board.h"

namespace pawl {

// How the gradient of a step is dealt out and gathered, which is all that the coordinator does
// differently in sync and async mode. A slice is known by the number that SliceOf gives it.
class Rounds {
 public:
  // What the Stepper must do next.
  enum class Next { kGoOn, kVoidAttempt, kSkipStep };

  virtual ~Rounds() = default;

  // Puts an attempt's tasks on the board, and returns the number of slices in the step's sum.
  virtual uint32_t Open(uint64_t step, uint32_t attempt) = 0;
  // After every input, and again if it had the attempt voided.
  virtual Next Advance(Time /*now*/, uint64_t /*step*/, uint32_t /*attempt*/) {
    return Next::kGoOn;
  }
  // The worker has a gradient, and waits for leave to push it.
  virtual void OnComputed(Incarnation /*worker*/) {}
  // Returns whether the task's gradient is part of the step's sum.
  virtual bool OnDone(const proto::Task& task) = 0;
  // For a slice that was not finite: the first time, and the second.
  virtual Next Retry(uint64_t slice) = 0;
  virtual Next GiveUp(uint64_t slice) = 0;
  virtual void OnVoid() {}
  virtual void OnSkip() {}
  virtual void OnCommit(Time /*now*/) {}

  // Whether the shards have every slice of the attempt.
  virtual bool delivered() const = 0;
  // The batch of the step, once it is delivered.
  virtual uint64_t batch() const = 0;
  // How many workers could have had a part in it.
  virtual size_t workers() const = 0;
  // Whether workers check for NaN before they push. Otherwise the shards find it.
  virtual bool WorkersCheck(uint32_t attempt) const = 0;
  // After a commit: whether the slice has still to be done.
  virtual bool IsUnfinished(uint64_t slice) const = 0;
  virtual proto::BatchPosition position() const = 0;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_ROUNDS_ROUNDS_H_
