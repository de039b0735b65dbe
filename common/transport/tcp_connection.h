#ifndef PAWL_COMMON_TRANSPORT_TCP_CONNECTION_H_
#define PAWL_COMMON_TRANSPORT_TCP_CONNECTION_H_

#include <cstdint>
#include <optional>

#include "common/transport/queue_limit.h"

namespace pawl {

// Spaces the looks at some connections. With many they are rarer, and cost the same.
class LookPacer {
 public:
  // Whether one is due. If so, it counts as made.
  bool TakeLook(Time now, size_t connections) {
    if (now < next_) return false;
    next_ = now + std::chrono::milliseconds(std::max<size_t>(25, connections));
    return true;
  }

 private:
  Time next_;
};

// The socket under one of ZeroMQ's connections. ZeroMQ may have closed the descriptor a moment ago,
// and its number may be in use again. At worst that gives one false sign of life, or a small
// buffer.
class TcpConnection {
 public:
  struct Counters {
    uint64_t bytes = 0;  // Acknowledged and received.
    uint32_t data_packets_received = 0;
  };

  explicit TcpConnection(int descriptor) : descriptor_(descriptor) {}

  // Reads the kernel's counters, and applies the QueueLimit that follows from them.
  std::optional<Counters> Look(Time now);

 private:
  int descriptor_;
  QueueLimit limit_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_TRANSPORT_TCP_CONNECTION_H_
