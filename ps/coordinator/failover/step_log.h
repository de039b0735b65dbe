#ifndef PAWL_PS_COORDINATOR_FAILOVER_STEP_LOG_H_
#define PAWL_PS_COORDINATOR_FAILOVER_STEP_LOG_H_

#include <cstdint>
#include <functional>
#include <vector>

#include "common/protocol/machine.h"

namespace pawl {

// Keeps a step's event out of the log until the step would survive a loss. Otherwise a run that
// fails over could log a step, and then take it again.
class StepLog {
 public:
  // `is_safe` takes a step.
  StepLog(Outbox& outbox, std::function<bool(uint64_t)> is_safe)
      : outbox_(outbox), is_safe_(std::move(is_safe)) {}

  // The run goes on from this step, so a later one never was.
  void GoOnFrom(uint64_t step) {
    if (!steps_.empty() && steps_.front().step() > step) steps_.clear();
  }
  // After every input, once the outbox's events have been read.
  void Advance();

 private:
  void Take(proto::Event event);
  void ReleaseStep();
  void ReleaseOthers();

  Outbox& outbox_;
  const std::function<bool(uint64_t)> is_safe_;
  std::vector<proto::Event>
      steps_;  // The one that is held, and the evaluations and skips after it.
  std::vector<proto::Event> behind_;  // They keep their order, unless there is a fault to tell.
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_FAILOVER_STEP_LOG_H_
