#ifndef PAWL_COMMON_TRANSPORT_ZMQ_SOCKET_H_
#define PAWL_COMMON_TRANSPORT_ZMQ_SOCKET_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <zmq.hpp>

#include "common/protocol/message.h"

// Pawl's messages on ZeroMQ sockets. Nothing here blocks, or throws on a signal.
namespace pawl {

// Names a dialled socket to the listener. It counts dials, so that a connection that was thrown
// away can never take the place of its successor.
struct Route {
  static constexpr size_t kBytes = 21;

  static std::optional<Route> Decode(std::string_view bytes);
  std::array<char, kBytes> Encode() const;

  Peer peer;
  uint32_t dial = 0;
  uint64_t stack = 0;  // The caller's NetworkStackId.
};

// These throw zmq::error_t. ZeroMQ's own calls would fail on a signal, though they never wait.
void BindSocket(zmq::socket_ref socket, const char* address);
void ConnectSocket(zmq::socket_ref socket, const std::string& address);

// Returns 0, or the error number.
int SendFrame(zmq::socket_ref socket, std::string_view bytes, bool more);
bool ReceiveFrame(zmq::socket_ref socket, zmq::message_t& frame);

// The header frame, then the payload, if any, without a copy.
void SendMessage(zmq::socket_ref socket, const Message& message);

// Takes the rest of the message that starts with `header`. Nothing if it is malformed. An empty
// header, which tests whether a peer is there, gives a message with no body.
std::optional<Message> FinishReceiving(zmq::socket_ref socket, const zmq::message_t& header);

// Reports what happens to a socket's connections. It must be drained, or it blocks ZeroMQ.
class Monitor {
 public:
  struct Event {
    uint16_t kind = 0;
    uint32_t value = 0;
  };

  // Must be destroyed before `watched`.
  Monitor(zmq::context_t& context, zmq::socket_ref watched, int kinds, uint32_t serial);
  ~Monitor();

  zmq::socket_ref socket() { return socket_; }
  std::optional<Event> Next();

 private:
  zmq::socket_ref watched_;
  zmq::socket_t socket_;
};

inline constexpr int kHandshakeFailures = ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                                          ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
                                          ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;

}  // namespace pawl

#endif  // PAWL_COMMON_TRANSPORT_ZMQ_SOCKET_H_
