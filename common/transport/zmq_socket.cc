#include "common/transport/zmq_socket.h"

#include <cstring>
#include <memory>

namespace pawl {
namespace {

constexpr size_t kStackOffset = 13;

// Repeats a call for as long as signals interrupt it. Returns 0, or the error number.
template <typename... Parameters, typename... Arguments>
int Uninterrupted(int (*call)(Parameters...), Arguments... arguments) {
  while (call(arguments...) < 0) {
    if (errno != EINTR) return errno;
  }
  return 0;
}

int SendOwned(zmq::socket_ref socket, zmq::message_t& frame, bool more) {
  const int flags = ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0);
  return Uninterrupted(zmq_msg_send, frame.handle(), socket.handle(), flags);
}

Buffer AsFloats(zmq::message_t frame) {
  const size_t count = frame.size() / sizeof(float);
  // Small frames point anywhere into ZeroMQ's read buffer, and would keep all of it alive.
  constexpr size_t kSmallFrameBytes = 8192;
  if (frame.size() <= kSmallFrameBytes ||
      reinterpret_cast<uintptr_t>(frame.data()) % alignof(float) != 0) {
    Buffer copy = Buffer::Allocate(count);
    std::memcpy(copy.mutable_values().data(), frame.data(), frame.size());
    return copy;
  }
  auto owner = std::make_shared<zmq::message_t>(std::move(frame));
  const std::span values(owner->data<float>(), count);
  return Buffer::Adopt(values, std::move(owner));
}

}  // namespace

// The first byte is never zero, which ZeroMQ keeps for itself.
std::array<char, Route::kBytes> Route::Encode() const {
  std::array<char, kBytes> bytes = {static_cast<char>(peer.kind)};
  std::memcpy(&bytes[1], &peer.id, sizeof peer.id);
  std::memcpy(&bytes[9], &dial, sizeof dial);
  std::memcpy(&bytes[kStackOffset], &stack, sizeof stack);
  return bytes;
}

std::optional<Route> Route::Decode(std::string_view bytes) {
  // An earlier version sends no stack. It must be heard, to be told that versions differ.
  if (bytes.size() != kBytes && bytes.size() != kStackOffset) return std::nullopt;
  Route route;
  if (bytes.size() == kBytes) std::memcpy(&route.stack, &bytes[kStackOffset], sizeof route.stack);
  route.peer.kind = static_cast<Peer::Kind>(bytes[0]);
  std::memcpy(&route.peer.id, &bytes[1], sizeof route.peer.id);
  std::memcpy(&route.dial, &bytes[9], sizeof route.dial);
  const bool known =
      route.peer.kind == Peer::Kind::kCaller || route.peer.kind == Peer::Kind::kHeartbeat;
  return known && route.peer.id != 0 ? std::optional(route) : std::nullopt;
}

void BindSocket(zmq::socket_ref socket, const char* address) {
  if (Uninterrupted(zmq_bind, socket.handle(), address) != 0) throw zmq::error_t();
}

void ConnectSocket(zmq::socket_ref socket, const std::string& address) {
  if (Uninterrupted(zmq_connect, socket.handle(), address.c_str()) != 0) throw zmq::error_t();
}

int SendFrame(zmq::socket_ref socket, std::string_view bytes, bool more) {
  zmq::message_t frame(bytes);
  return SendOwned(socket, frame, more);
}

bool ReceiveFrame(zmq::socket_ref socket, zmq::message_t& frame) {
  return Uninterrupted(zmq_msg_recv, frame.handle(), socket.handle(), ZMQ_DONTWAIT) == 0;
}

void SendMessage(zmq::socket_ref socket, const Message& message) {
  zmq::message_t header(message.header.ByteSizeLong());
  std::ignore = message.header.SerializeWithCachedSizesToArray(header.data<uint8_t>());
  const std::span<const float> values = message.payload.values();
  if (SendOwned(socket, header, !values.empty()) != 0 || values.empty()) return;
  zmq::message_t payload(
      const_cast<float*>(values.data()), values.size_bytes(),
      [](void* /*data*/, void* pin) { Buffer::Unpin(pin); }, message.payload.Pin());
  SendOwned(socket, payload, false);
}

std::optional<Message> FinishReceiving(zmq::socket_ref socket, const zmq::message_t& header) {
  Message message;
  bool valid = message.header.ParseFromArray(header.data(), static_cast<int>(header.size()));
  zmq::message_t frame;
  for (bool more = header.more(); more && ReceiveFrame(socket, frame);) {
    more = frame.more();
    valid = valid && !more && !frame.empty() && frame.size() % sizeof(float) == 0;
    if (valid) message.payload = AsFloats(std::exchange(frame, zmq::message_t()));
  }
  if (!valid) return std::nullopt;
  return message;
}

Monitor::Monitor(zmq::context_t& context, zmq::socket_ref watched, int kinds, uint32_t serial)
    : watched_(watched), socket_(context, zmq::socket_type::pair) {
  const std::string address = fmt::format("inproc://monitor-{}", serial);
  if (Uninterrupted(zmq_socket_monitor, watched.handle(), address.c_str(), kinds) != 0) {
    throw zmq::error_t();
  }
  socket_.set(zmq::sockopt::linger, 0);
  // Unbounded, because a full queue would block the I/O thread. Each poll empties it.
  socket_.set(zmq::sockopt::rcvhwm, 0);
  ConnectSocket(socket_, address);
}

Monitor::~Monitor() { zmq_socket_monitor(watched_.handle(), nullptr, 0); }

std::optional<Monitor::Event> Monitor::Next() {
  zmq::message_t frame;
  if (!ReceiveFrame(socket_, frame)) return std::nullopt;
  Event event;
  std::memcpy(&event.kind, frame.data(), sizeof event.kind);
  std::memcpy(&event.value, frame.data<char>() + sizeof event.kind, sizeof event.value);
  while (frame.more() && ReceiveFrame(socket_, frame)) {
  }
  return event;
}

}  // namespace pawl
