#include "common/protocol/heartbeater.h"

namespace pawl {

void Heartbeater::Set(Time monotonic, const Pulse& pulse) {
  const bool paused = monotonic < pulse.paused_until;
  heartbeat_.set_activity(paused ? proto::PAUSED : pulse.activity);
  heartbeat_.set_pause_reason(paused ? pulse.pause_reason : "");
  if (pulse.coordinator &&
      (!coordinator_ || coordinator_->address() != pulse.coordinator->address())) {
    coordinator_ = pulse.coordinator;
    Dial();
  }
}

void Heartbeater::OnIncoming(Incoming incoming) {
  // A connection in a slow handshake is not silent.
  if (incoming.message.header.has_heartbeat() || incoming.kind == Incoming::Kind::kStirred)
    heard_ = now();
}

void Heartbeater::OnTick() {
  if (!coordinator_) return;
  if (now() - heard_ > timing().redial_after) Dial();
  if (now() < next_beat_) return;
  *outbox().SendTo(Peer::Dialled(kCoordinatorLink)).mutable_heartbeat() = heartbeat_;
  next_beat_ = now() + timing().beat;
}

void Heartbeater::Dial() {
  outbox().network.emplace_back(Outbox::Dial{kCoordinatorLink, *coordinator_});
  heard_ = now();
  next_beat_ = now();
}

}  // namespace pawl
