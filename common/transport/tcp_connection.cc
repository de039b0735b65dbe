#include "common/transport/tcp_connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

namespace pawl {
namespace {

// The start of the kernel's tcp_info, of which the C library declares too little. A kernel that
// does not know a field leaves it at 0.
struct TcpInfo {
  char first_fields[16];
  uint32_t segment_bytes;
  char earlier_fields[48];
  uint32_t round_trip_us;
  char later_fields[48];
  uint64_t bytes_acknowledged;
  uint64_t bytes_received;
  uint32_t other_fields[3];
  uint32_t least_round_trip_us;
  uint32_t data_packets_received;
};

// Only since Linux 5.14 can it be undone, and before that it does nothing.
void LimitSendBuffer(int descriptor, bool on) {
  constexpr int kBufferLocks = 72;  // SO_BUF_LOCK, which older headers lack.
  constexpr int kNone = 0;
  constexpr int kHalf = QueueLimit::kBytes / 2;  // The kernel doubles it.
  if (setsockopt(descriptor, SOL_SOCKET, kBufferLocks, &kNone, sizeof kNone) == 0 && on)
    setsockopt(descriptor, SOL_SOCKET, SO_SNDBUF, &kHalf, sizeof kHalf);
}

}  // namespace

std::optional<TcpConnection::Counters> TcpConnection::Look(Time now) {
  using std::chrono::microseconds;
  TcpInfo info = {};
  socklen_t size = sizeof info;
  if (getsockopt(descriptor_, IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return std::nullopt;
  const uint64_t bytes = info.bytes_acknowledged + info.bytes_received;
  if (const std::optional<bool> on =
          limit_.Take({now, bytes, info.segment_bytes, microseconds(info.round_trip_us),
                       microseconds(info.least_round_trip_us)}))
    LimitSendBuffer(descriptor_, *on);
  return Counters{bytes, info.data_packets_received};
}

}  // namespace pawl
