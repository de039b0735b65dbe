#ifndef PAWL_COMMON_PROTOCOL_CONTROL_LINK_H_
#define PAWL_COMMON_PROTOCOL_CONTROL_LINK_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "common/model/plan.h"
#include "common/protocol/location.h"
#include "common/protocol/machine.h"

namespace pawl {

// A member's side of its conversation with the coordinator: finding it, being admitted, telling
// current orders from old ones, and giving up.
class ControlLink {
 public:
  ControlLink(Outbox& outbox, const Timing& timing, proto::Hello hello);

  // While this holds, the shell looks for the run and calls OnLocation.
  bool searching(Time now) const;
  void OnLocation(Time now, Location location);

  // The order in `incoming`, if it is newer than all before it. Null for anything else.
  const proto::Order* Accept(Time now, const Incoming& incoming);

  // Dials again after a silence. A failure means that this member should end.
  Status Check(Time now);

  // Whether the coordinator is owed a report although nothing has changed.
  bool report_due(Time now) const { return now >= next_report_; }
  // Sends a report for the caller to fill in. One that is due also asks for an order.
  proto::Report& SendReport(Time now);

  // Once a member has taken part in a run, its weights are that run's, and no other may admit it.
  // A later incarnation passes this on in its hello.
  std::optional<std::string> bound_run_id() const {
    return bound_to_run_ ? std::optional(hello_.run_id()) : std::nullopt;
  }
  bool admitted() const { return admitted_; }
  Incarnation coordinator() const { return coordinator_; }
  Duration silence(Time now) const { return now - heard_; }
  const Location& location() const { return location_; }

 private:
  void Dial(Time now);
  std::string Address() const;

  Outbox& outbox_;
  const Timing& timing_;
  proto::Hello hello_;
  bool bound_to_run_;
  Location location_;

  Incarnation coordinator_ = 0;
  bool admitted_ = false;
  bool ever_admitted_ = false;
  bool said_hello_ = false;  // In the latest report.
  uint64_t report_sequence_ = 0;
  uint64_t order_sequence_ = 0;
  // Whoever has seen a report after this one is alive later than the coordinator that we obey.
  uint64_t adopted_after_report_ = 0;

  Time heard_;
  Time stirred_;  // When the connection was dialled, or last gave a sign of life.
  Time next_report_;
  std::optional<Time> unanswered_since_;
  bool warned_ = false;
  bool refused_ = false;
  std::optional<Time> no_handshake_since_;
  std::optional<Time> obstructed_since_;
  std::string obstacle_;
};

// The plan of a generation. kBadInput if the setup is malformed.
Result<std::shared_ptr<const Plan>> PlanFromSetup(const proto::Setup& setup,
                                                  const proto::ModelSpec& model);

// Who this process is, for a Hello.
proto::Hello MakeHello(const proto::Job& job, const std::string& name, int64_t pid,
                       const std::string& host);

}  // namespace pawl

#endif  // PAWL_COMMON_PROTOCOL_CONTROL_LINK_H_
