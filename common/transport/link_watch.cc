#include "common/transport/link_watch.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

namespace pawl {
namespace {

// More than a handshake and a few requests, which pass even where full packets do not.
constexpr uint64_t kBulkBytes = 4096;

// The start of the kernel's tcp_info, of which the C library declares too little. A kernel that
// does not know a field leaves it at 0.
struct TcpCounters {
  char earlier_fields[120];
  uint64_t bytes_acknowledged;
  uint64_t bytes_received;
  uint32_t other_fields[4];
  uint32_t data_packets_received;
};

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
      connection_ = Connection{.descriptor = static_cast<int>(event->value)};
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

// ZeroMQ may have closed the descriptor a moment ago, and its number may be in use again. At worst
// that gives one false sign of life.
void LinkWatch::ReadCounters(std::vector<Incoming>& arrived) {
  TcpCounters counters = {};
  socklen_t size = sizeof counters;
  if (getsockopt(connection_->descriptor, IPPROTO_TCP, TCP_INFO, &counters, &size) != 0) return;
  if (counters.data_packets_received != connection_->packets_seen) {
    connection_->packets_seen = counters.data_packets_received;
    arrived.push_back({Incoming::Kind::kStirred, peer_});
  }
  const uint64_t bytes = counters.bytes_acknowledged + counters.bytes_received;
  if (bytes >= connection_->bytes_told + kBulkBytes) {
    connection_->bytes_told = bytes;
    arrived.push_back({Incoming::Kind::kMoving, peer_});
  }
}

}  // namespace pawl
