#ifndef PAWL_PS_COORDINATOR_FINALE_H_
#define PAWL_PS_COORDINATOR_FINALE_H_

#include <optional>

#include "ps/coordinator/event_relay.h"
#include "ps/coordinator/rounds/task_board.h"

namespace pawl {

// Has one worker run the program's code for the end of the run. That is a task, so another worker
// gets it if the first is lost, and Blame ends the run if it brings down several.
class Finale {
 public:
  // What the references name outlives it.
  Finale(const Timing& timing, TaskBoard& board, const EventRelay& relay)
      : timing_(timing), board_(board), relay_(relay) {}

  bool done() const { return done_; }
  void OnDone() { done_ = true; }

  // Once the last step is saved. The worker that hears events gets them all first, and then the
  // task, so that one process can close what it has opened.
  void Advance(Time now, uint64_t step) {
    if (!began_) began_ = now;
    if (board_.open() || (!relay_.drained() && now - *began_ < timing_.stall_timeout)) return;
    proto::Task round;
    round.set_kind(proto::Task::FINALE);
    round.set_step(step);
    board_.Open(round, 1);
    board_.Favour(relay_.listener());
  }

 private:
  const Timing& timing_;
  TaskBoard& board_;
  const EventRelay& relay_;
  std::optional<Time> began_;
  bool done_ = false;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_FINALE_H_
