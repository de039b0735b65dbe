#include "common/transport/link_watch.h"

namespace pawl {
namespace {

// More than a handshake and a few requests, which pass even where full packets do not.
constexpr uint64_t kBulkBytes = 4096;

}  // namespace

LinkWatch::LinkWatch(zmq::context_t& context, zmq::socket_ref socket, Link link, uint32_t serial)
    : peer_(Peer::Dialled(link)),
      monitor_(context, socket,
               ZMQ_EVENT_CONNECTED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED |
                   (link == kCoordinatorLink ? kHandshakeFailures : 0),
               serial) {}

void LinkWatch::Look(std::vector<Incoming>& arrived) {
  ReadEvents(arrived);
  if (connection_) ReadCounters(arrived);
}

void LinkWatch::ReadEvents(std::vector<Incoming>& arrived) {
  while (const std::optional<Monitor::Event> event = monitor_.Next()) {
    if (event->kind == ZMQ_EVENT_CONNECTED) {
      connection_ = Connection{TcpConnection(static_cast<int>(event->value))};
    } else if (event->kind == ZMQ_EVENT_HANDSHAKE_SUCCEEDED) {
      if (connection_) connection_->secured = true;
    } else if (event->kind == ZMQ_EVENT_DISCONNECTED) {
      // Before the handshake ends, messages are still in their queue.
      if (connection_ && connection_->secured) arrived.push_back({Incoming::Kind::kReset, peer_});
      connection_.reset();
    } else {
      const bool refused = event->kind == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;
      arrived.push_back({refused ? Incoming::Kind::kRefused : Incoming::Kind::kNoHandshake, peer_});
    }
  }
}

void LinkWatch::ReadCounters(std::vector<Incoming>& arrived) {
  const std::optional<TcpConnection::Counters> counters = connection_->tcp.Look(Now());
  if (!counters) return;
  if (counters->data_packets_received != connection_->packets_seen) {
    connection_->packets_seen = counters->data_packets_received;
    arrived.push_back({Incoming::Kind::kStirred, peer_});
  }
  if (counters->bytes >= connection_->bytes_told + kBulkBytes) {
    connection_->bytes_told = counters->bytes;
    arrived.push_back({Incoming::Kind::kMoving, peer_});
  }
}

}  // namespace pawl
