#ifndef PAWL_COMMON_TRANSPORT_ZMQ_POLLER_H_
#define PAWL_COMMON_TRANSPORT_ZMQ_POLLER_H_

#include <poll.h>
#include <zmq.h>

#include <set>
#include <span>
#include <vector>

#include "common/base/clock.h"

namespace pawl {

// zmq_poll for input, in far fewer system calls. zmq_poll asks every socket for its state, twice,
// and each question costs several. A socket's descriptor signals only changes, so a socket that was
// found empty, and has not been used since, need not be asked until its descriptor is readable.
class Poller {
 public:
  // Sets each item's `revents`. Returns false if a signal came.
  bool Wait(std::span<zmq_pollitem_t> items, Duration limit);

  // For any use of a socket that the last Wait did not find readable.
  void NoteUse(void* socket) { empty_.erase(socket); }
  // When a socket is closed, since another may get its address.
  void Forget() { empty_.clear(); }

 private:
  bool Ask(zmq_pollitem_t& item);

  std::set<void*> empty_;
  std::vector<pollfd> descriptors_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_TRANSPORT_ZMQ_POLLER_H_
