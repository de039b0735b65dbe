#ifndef PAWL_PS_COORDINATOR_MEMBERS_ORDERS_H_
#define PAWL_PS_COORDINATOR_MEMBERS_ORDERS_H_

#include <cstdint>
#include <set>
#include <utility>

#include "ps/coordinator/members/roster.h"

namespace pawl {

// Numbers the coordinator's orders, and knows whose order has changed since it was last sent.
class Orders {
 public:
  Orders(Outbox& outbox, Incarnation coordinator) : outbox_(outbox), coordinator_(coordinator) {}

  // Sends an order, and returns it to be filled in.
  proto::Order& Start(Incarnation id, uint64_t report_sequence) {
    proto::Order& order = *outbox_.SendTo(Peer::Caller(id)).mutable_order();
    order.set_coordinator(coordinator_);
    order.set_sequence(++sequence_);
    order.set_report_sequence(report_sequence);
    return order;
  }

  uint64_t latest() const { return sequence_; }

  void Owe(Incarnation id) { owed_.insert(id); }
  void OweAll(const Roster& roster) {
    for (const auto& [id, member] : roster.members()) Owe(id);
  }
  void Forget(Incarnation id) { owed_.erase(id); }
  std::set<Incarnation> TakeOwed() { return std::exchange(owed_, {}); }

 private:
  Outbox& outbox_;
  const Incarnation coordinator_;
  uint64_t sequence_ = 0;
  std::set<Incarnation> owed_;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_MEMBERS_ORDERS_H_
