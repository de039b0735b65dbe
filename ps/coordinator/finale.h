#ifndef PAWL_PS_COORDINATOR_FINALE_H_
#define PAWL_PS_COORDINATOR_FINALE_H_

#include <optional>

#include "common/model/plan.h"
#include "ps/coordinator/event_relay.h"
#include "ps/coordinator/rounds/task_board.h"

namespace pawl {

// What comes between the last save and the end of the run. The listener gets time to hear every
// event, and one worker runs the program's code for the end. That is a task, so another worker gets
// it if the first is lost, and Blame ends the run if it brings down several.
class Finale {
 public:
  // What the references name outlives it.
  Finale(const Timing& timing, TaskBoard& board, const EventRelay& relay)
      : timing_(timing), board_(board), relay_(relay) {}

  bool IsOwed(const Plan& plan) const { return plan.model.has_finale() && !done_; }
  void OnDone() { done_ = true; }

  // Returns whether the run may end. The listener is offered the task, so that one process can
  // close what it has opened.
  bool Advance(Time now, const Plan& plan, uint64_t step) {
    if (std::exchange(heard_, relay_.heard()) != relay_.heard()) advanced_ = now;
    const bool hearing = !relay_.drained() && relay_.listener() != 0;
    if (hearing && now - advanced_ < timing_.stall_timeout) return false;
    if (!IsOwed(plan)) return true;
    if (board_.open() || board_.IsOut(proto::Task::FINALE)) return false;
    proto::Task round;
    round.set_kind(proto::Task::FINALE);
    round.set_step(step);
    board_.Open(round, 1);
    board_.Favour(relay_.listener());
    return false;
  }

 private:
  const Timing& timing_;
  TaskBoard& board_;
  const EventRelay& relay_;
  std::optional<uint64_t> heard_;
  Time advanced_;  // When that last changed.
  bool done_ = false;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_FINALE_H_
