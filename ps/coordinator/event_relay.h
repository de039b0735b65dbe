#ifndef PAWL_PS_COORDINATOR_EVENT_RELAY_H_
#define PAWL_PS_COORDINATOR_EVENT_RELAY_H_

#include <cstdint>
#include <deque>
#include <optional>

#include "ps/coordinator/members/orders.h"
#include "ps/coordinator/rounds/task_board.h"

namespace pawl {

// Hands the run's events to one worker at a time, in order. Each is kept until a worker says that
// it has handled it, so the next listener goes on where the last one left off.
class EventRelay {
 public:
  // What the references name outlives it.
  EventRelay(Outbox& outbox, const Roster& roster, const TaskBoard& board, Orders& orders)
      : outbox_(outbox), roster_(roster), board_(board), orders_(orders) {}

  // After every input. Events are kept from the start, until it is known that nobody wants them.
  // The order that is the first to say that the run is `over` has all that are left, and nobody
  // acknowledges those, so they get no other listener.
  void Advance(std::optional<bool> wanted, bool over);
  // Returns whether the listener has handled more.
  bool OnReport(Incarnation worker, const proto::WorkerReport& report);

  // 0 if there is none.
  Incarnation listener() const { return listener_; }
  uint64_t heard() const { return first_; }
  bool drained() const { return events_.empty(); }
  void Describe(Incarnation worker, proto::Order& order) const;

 private:
  Outbox& outbox_;
  const Roster& roster_;
  const TaskBoard& board_;
  Orders& orders_;
  uint64_t collected_ = 0;  // Of the outbox's events.
  std::deque<proto::Event> events_;
  uint64_t first_ = 0;  // The number of the oldest.
  Incarnation listener_ = 0;
  bool over_ = false;
  bool told_overflow_ = false;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_EVENT_RELAY_H_
