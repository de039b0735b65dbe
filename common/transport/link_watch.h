#ifndef PAWL_COMMON_TRANSPORT_LINK_WATCH_H_
#define PAWL_COMMON_TRANSPORT_LINK_WATCH_H_

#include <cstdint>
#include <optional>
#include <vector>
#include <zmq.hpp>

#include "common/protocol/message.h"
#include "common/transport/tcp_connection.h"
#include "common/transport/zmq_socket.h"

namespace pawl {

// Tells what happens on a dialled link between its messages. ZeroMQ hands over only whole messages
// and reconnects without a word, so a slow link, a reset one and a dead one would all look alike.
class LinkWatch {
 public:
  // Before `socket` connects, and it must be destroyed before `socket`. Throws zmq::error_t.
  LinkWatch(zmq::context_t& context, zmq::socket_ref socket, Link link, uint32_t serial);

  // Appends what has happened since the last call. It does not wait.
  void Look(std::vector<Incoming>& arrived);

 private:
  struct Connection {
    TcpConnection tcp;
    bool secured = false;
    uint32_t packets_seen = 0;
    uint64_t bytes_told = 0;
  };

  void ReadEvents(std::vector<Incoming>& arrived);
  void ReadCounters(std::vector<Incoming>& arrived);

  Peer peer_;
  Monitor monitor_;
  std::optional<Connection> connection_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_TRANSPORT_LINK_WATCH_H_
