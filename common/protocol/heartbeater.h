#ifndef PAWL_COMMON_PROTOCOL_HEARTBEATER_H_
#define PAWL_COMMON_PROTOCOL_HEARTBEATER_H_

#include <optional>
#include <string>

#include "common/protocol/machine.h"

namespace pawl {

// What a member's heartbeats say, and to whom.
struct Pulse {
  std::optional<proto::Endpoint> coordinator;
  proto::Activity activity = proto::IDLE;
  // Overrides the activity until that time on the monotonic clock.
  Time paused_until;
  std::string pause_reason;
};

// Sends a heartbeat every beat, over a connection of its own, which it replaces if no echo comes.
class Heartbeater final : public Machine {
 public:
  explicit Heartbeater(const proto::FaultSettings& faults) : Machine(faults) {}

  // Before a Tick at `monotonic`.
  void Set(Time monotonic, const Pulse& pulse);

 private:
  void OnIncoming(Incoming incoming) override;
  void OnTick() override;
  void Dial();

  std::optional<proto::Endpoint> coordinator_;
  proto::Heartbeat heartbeat_;
  Time heard_;
  Time next_beat_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_PROTOCOL_HEARTBEATER_H_
