#ifndef PAWL_COMMON_TRANSPORT_ZMQ_SERVER_H_
#define PAWL_COMMON_TRANSPORT_ZMQ_SERVER_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>
#include <zmq.hpp>

#include "common/base/clock.h"
#include "common/protocol/message.h"
#include "common/transport/address.h"
#include "common/transport/keys.h"
#include "common/transport/tcp_connection.h"
#include "common/transport/zmq_socket.h"

namespace pawl {

// The options that every socket between processes has.
void SetCommonOptions(zmq::socket_t& socket, Duration linger);

// The listening half of the ZeroMQ transport: it admits callers, routes to them, and notices when
// they go.
class ZmqServer {
 public:
  // Each caller gets the least busy of the context's first `threads`. Throws zmq::error_t.
  ZmqServer(zmq::context_t& context, int threads, Listener listener, bool encrypted, Keys keys,
            Duration linger);

  // Appends the sockets to wait on.
  void Watch(std::vector<zmq_pollitem_t>& items);
  // Serves those sockets, whose results start at `items`.
  void Serve(const zmq_pollitem_t* items, std::vector<Incoming>& arrived);
  // Whether Serve has work soon, even if nothing arrives.
  bool checking_callers() const { return checks_left_ > 0; }

  void Send(Peer peer, const Message& message);
  // The one that Send uses.
  void* socket() { return router_.handle(); }

 private:
  // A caller's latest connection.
  struct Caller {
    uint32_t dial = 0;
    std::string route;
    bool remote = false;
  };

  void AnswerHandshakes(std::vector<Incoming>& arrived);
  void ReadMonitor(std::vector<Incoming>& arrived);
  void ReadMessages(std::vector<Incoming>& arrived);
  void CheckCallers();
  void LookAtConnections();
  // Starts a message to a caller. If it is gone, remembers that instead.
  bool SendRoute(Peer peer);

  Keys keys_;
  zmq::socket_t gate_;
  zmq::socket_t router_;
  Monitor monitor_;
  const uint64_t stack_;
  std::map<Peer, Caller> callers_;
  std::map<uint32_t, TcpConnection> connections_;  // By descriptor.
  std::vector<Incoming> gone_;
  int checks_left_ = 0;
  Time next_check_;
  LookPacer pacer_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_TRANSPORT_ZMQ_SERVER_H_
