#ifndef PAWL_COMMON_PROTOCOL_TIMING_H_
#define PAWL_COMMON_PROTOCOL_TIMING_H_

#include <algorithm>

#include "common/base/clock.h"
#include "proto/job.pb.h"

namespace pawl {

// The job's timeouts, and every shorter period that follows from them.
struct Timing {
  explicit Timing(const proto::FaultSettings& faults)
      : heartbeat_timeout(FromSeconds(faults.heartbeat_timeout())),
        stall_warning(FromSeconds(faults.stall_warning())),
        stall_timeout(FromSeconds(faults.stall_timeout())),
        startup_timeout(FromSeconds(faults.startup_timeout())),
        give_up_after(FromSeconds(faults.give_up_after())),
        beat(std::min<Duration>(heartbeat_timeout / 10, std::chrono::milliseconds(200))),
        grace(3 * beat),
        redial_after(heartbeat_timeout * 2 / 5),
        reconnect(std::min<Duration>(heartbeat_timeout, std::chrono::seconds(5))),
        shard_timeout(std::max(stall_timeout, heartbeat_timeout)) {}

  Duration heartbeat_timeout;
  Duration stall_warning;
  Duration stall_timeout;
  Duration startup_timeout;
  Duration give_up_after;
  // Between heartbeats, probes and repeated reports.
  Duration beat;
  // For a closed connection on this host to return.
  Duration grace;
  // A connection that has been silent this long is thrown away.
  Duration redial_after;
  // For a new connection to be made once an outage is over: up to 2 s until TCP tries again, and
  // five round trips.
  Duration reconnect;
  // For a shard that is alive to answer or to act.
  Duration shard_timeout;
};

}  // namespace pawl

#endif  // PAWL_COMMON_PROTOCOL_TIMING_H_
