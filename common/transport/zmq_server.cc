#include "common/transport/zmq_server.h"

#include "common/base/limits.h"
#include "common/transport/hosts.h"

namespace pawl {
namespace {

// After a disconnection ZeroMQ takes a moment to forget the caller, so look 1, 4, 16... ms later.
constexpr int kCallerChecks = 5;
constexpr int kMessagesPerPoll = 32;
// What CURVE adds to a frame. ZeroMQ applies its limit before it decrypts.
constexpr int64_t kCurveBytes = 33;

Incoming Rejection(std::string detail) {
  return {.kind = Incoming::Kind::kRejected, .detail = std::move(detail)};
}

}  // namespace

void SetCommonOptions(zmq::socket_t& socket, Duration linger) {
  socket.set(zmq::sockopt::linger, static_cast<int>(linger / std::chrono::milliseconds(1)));
  socket.set(zmq::sockopt::maxmsgsize, kMaxFrameBytes + kCurveBytes);
  // Payloads are pinned, not copied, and the protocol has one pull and one push in flight for each
  // worker, so this limit is above any model's parcels. The receiver's limit is the flow control.
  socket.set(zmq::sockopt::sndhwm, 1 << 20);
  socket.set(zmq::sockopt::rcvhwm, 32);
  // Frees the connections of hosts that vanished. Heartbeats do the detecting.
  socket.set(zmq::sockopt::tcp_keepalive, 1);
  socket.set(zmq::sockopt::tcp_keepalive_idle, 60);
}

ZmqServer::ZmqServer(zmq::context_t& context, int threads, Listener listener, bool encrypted,
                     Keys keys, Duration linger)
    : keys_(std::move(keys)),
      gate_(context, zmq::socket_type::router),
      router_(context, zmq::socket_type::router),
      monitor_(context, router_, ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED | kHandshakeFailures,
               0),
      stack_(NetworkStackId()) {
  // ZeroMQ asks this address about each handshake. It comes first, or everyone would be admitted.
  gate_.set(zmq::sockopt::linger, 0);
  BindSocket(gate_, "inproc://zeromq.zap.01");

  SetCommonOptions(router_, linger);
  router_.set(zmq::sockopt::affinity, (uint64_t{1} << threads) - 1);
  router_.set(zmq::sockopt::router_mandatory, true);
  router_.set(zmq::sockopt::router_handover, true);
  router_.set(zmq::sockopt::zap_domain, "pawl");
  if (encrypted) {
    router_.set(zmq::sockopt::curve_server, true);
    router_.set(zmq::sockopt::curve_secretkey, keys_.server_secret);
  } else {
    router_.set(zmq::sockopt::plain_server, true);
  }
  router_.set(zmq::sockopt::use_fd, listener.socket.get());
  BindSocket(router_, "tcp://127.0.0.1:0");  // Ignored in favour of the descriptor.
  listener.socket.Release();
}

void ZmqServer::Watch(std::vector<zmq_pollitem_t>& items) {
  for (void* socket : {router_.handle(), gate_.handle(), monitor_.socket().handle()}) {
    items.push_back({socket, 0, ZMQ_POLLIN, 0});
  }
}

void ZmqServer::Serve(const zmq_pollitem_t* items, std::vector<Incoming>& arrived) {
  if (items[0].revents != 0) ReadMessages(arrived);
  if (items[1].revents != 0) AnswerHandshakes(arrived);
  if (items[2].revents != 0) ReadMonitor(arrived);
  if (checks_left_ > 0 && Now() >= next_check_) CheckCallers();
  LookAtConnections();
  for (Incoming& gone : std::exchange(gone_, {})) {
    if (!callers_.contains(gone.peer)) arrived.push_back(std::move(gone));
  }
}

void ZmqServer::Send(Peer peer, const Message& message) {
  if (SendRoute(peer)) SendMessage(router_, message);
}

bool ZmqServer::SendRoute(Peer peer) {
  const auto found = callers_.find(peer);
  if (found == callers_.end()) return false;
  const int error = SendFrame(router_, found->second.route, true);
  if (error == EHOSTUNREACH) {
    gone_.push_back({.kind = Incoming::Kind::kGone, .peer = peer, .remote = found->second.remote});
    callers_.erase(found);
  }
  return error == 0;
}

// The monitor does not say who disconnected, but a send to that caller fails.
void ZmqServer::CheckCallers() {
  for (auto next = callers_.begin(); next != callers_.end();) {
    if (SendRoute((next++)->first)) SendFrame(router_, {}, false);
  }
  --checks_left_;
  next_check_ = Now() + std::chrono::milliseconds(1 << (2 * (kCallerChecks - checks_left_)));
}

void ZmqServer::LookAtConnections() {
  const Time now = Now();
  if (!pacer_.TakeLook(now, connections_.size())) return;
  for (auto& [descriptor, connection] : connections_) connection.Look(now);
}

void ZmqServer::ReadMessages(std::vector<Incoming>& arrived) {
  zmq::message_t routing;
  zmq::message_t header;
  for (int i = 0; i < kMessagesPerPoll && ReceiveFrame(router_, routing); ++i) {
    if (!routing.more() || !ReceiveFrame(router_, header)) continue;
    std::optional<Message> message = FinishReceiving(router_, header);
    const std::optional<Route> route = Route::Decode(routing.to_string_view());
    if (!message || !route) {
      arrived.push_back(Rejection("a malformed message"));
      continue;
    }
    Caller& caller = callers_[route->peer];
    if (caller.route.empty() || route->dial > caller.dial)
      caller = {route->dial, routing.to_string(), stack_ == 0 || route->stack != stack_};
    arrived.push_back(
        {.peer = route->peer, .message = *std::move(message), .remote = caller.remote});
  }
}

// ZeroMQ RFC 27.
void ZmqServer::AnswerHandshakes(std::vector<Incoming>& arrived) {
  enum Field { kRoute, kBlank, kVersion, kRequest, kDomain, kHost, kIdentity, kMechanism, kProof };
  zmq::message_t frame;
  for (int i = 0; i < kMessagesPerPoll && ReceiveFrame(gate_, frame); ++i) {
    std::vector<std::string> request = {frame.to_string()};
    while (frame.more() && ReceiveFrame(gate_, frame)) request.push_back(frame.to_string());
    if (request.size() <= kProof) continue;
    const bool admitted = request[kMechanism] == "CURVE" ? keys_.IsClientKey(request.back())
                                                         : keys_.IsPassword(request.back());
    for (const Field field : {kRoute, kBlank, kVersion, kRequest}) {
      SendFrame(gate_, request[field], true);
    }
    SendFrame(gate_, admitted ? "200" : "400", true);
    for (const bool more : {true, true, false}) SendFrame(gate_, {}, more);
    if (!admitted) {
      constexpr std::string_view kMappedIpv4 = "::ffff:";
      std::string& host = request[kHost];
      if (host.starts_with(kMappedIpv4)) host.erase(0, kMappedIpv4.size());
      arrived.push_back(Rejection("a connection from " + host + " with a wrong secret"));
    }
  }
}

void ZmqServer::ReadMonitor(std::vector<Incoming>& arrived) {
  while (const std::optional<Monitor::Event> event = monitor_.Next()) {
    if (event->kind == ZMQ_EVENT_ACCEPTED) {
      connections_.insert_or_assign(event->value, TcpConnection(static_cast<int>(event->value)));
    } else if (event->kind == ZMQ_EVENT_DISCONNECTED) {
      connections_.erase(event->value);
      checks_left_ = kCallerChecks;
      next_check_ = std::min(next_check_, Now() + std::chrono::milliseconds(1));
    } else if (event->kind == ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL) {
      arrived.push_back(Rejection("a connection that did not complete its handshake"));
    } else if (event->kind == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL) {
      arrived.push_back(Rejection(
          "a connection with a wrong secret, another cluster.encrypt or another protocol"));
    }
  }
}

}  // namespace pawl
