#ifndef PAWL_COMMON_SHELL_HEARTBEAT_THREAD_H_
#define PAWL_COMMON_SHELL_HEARTBEAT_THREAD_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#include "common/protocol/heartbeater.h"
#include "common/transport/transport.h"

namespace pawl {

// Runs a Heartbeater until it is destroyed, whatever the rest of the process is busy with.
class HeartbeatThread {
 public:
  static Result<std::unique_ptr<HeartbeatThread>> Start(Incarnation self,
                                                        const proto::FaultSettings& faults,
                                                        std::string_view secret);
  ~HeartbeatThread();

  void SetCoordinator(const proto::Endpoint& endpoint);
  void SetActivity(proto::Activity activity);
  void SetPause(Time until, std::string reason);

 private:
  HeartbeatThread(std::unique_ptr<Transport> transport, const proto::FaultSettings& faults);
  void Run();

  std::unique_ptr<Transport> transport_;
  Heartbeater heartbeater_;
  std::mutex mutex_;
  Pulse pulse_;
  std::atomic<bool> stopping_{false};
  std::thread thread_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_SHELL_HEARTBEAT_THREAD_H_
