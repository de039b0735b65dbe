#ifndef PAWL_COMMON_TRANSPORT_TRANSPORT_H_
#define PAWL_COMMON_TRANSPORT_TRANSPORT_H_

#include <memory>
#include <string_view>
#include <vector>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/protocol/message.h"
#include "common/transport/address.h"

namespace pawl {

// Carries messages between processes, at best effort: sending never blocks, and a message for a
// peer that is gone is dropped. Every connection proves that it knows the run's secret.
// One thread uses it, except for Wake.
class Transport {
 public:
  // Waits a moment for what is queued to the coordinator or to callers.
  virtual ~Transport() = default;

  // Before Listen or Dial.
  virtual void SetSecret(std::string_view secret) = 0;
  // At most once, and before any Dial.
  virtual Status Listen(Listener listener, bool encrypted) = 0;
  // Replaces the link's connection, and drops what was queued on it. Connects in the background.
  // With no address, it only hangs up.
  virtual Status Dial(Link link, const proto::Endpoint& endpoint) = 0;
  // The payload is not copied, and stays pinned until it has been sent or dropped.
  virtual void Send(Peer peer, const Message& message) = 0;
  // Appends what has arrived. Waits up to `limit` for something, a Wake or a signal.
  virtual void Poll(Duration limit, std::vector<Incoming>& arrived) = 0;
  virtual void Wake() = 0;
};

// Listeners see this transport's connections as Peer{kind, self}. Those that it accepts, or else
// those that it dials to shards, are spread over `threads`, which also do their encryption.
Result<std::unique_ptr<Transport>> MakeZmqTransport(Incarnation self,
                                                    Peer::Kind kind = Peer::Kind::kCaller,
                                                    int threads = 1);

Incarnation NewIncarnation();

}  // namespace pawl

#endif  // PAWL_COMMON_TRANSPORT_TRANSPORT_H_
