#include "common/shell/heartbeat_thread.h"

#include "common/shell/shell.h"

namespace pawl {

Result<std::unique_ptr<HeartbeatThread>> HeartbeatThread::Start(Incarnation self,
                                                                const proto::FaultSettings& faults,
                                                                std::string_view secret) {
  PAWL_ASSIGN_OR_RETURN(auto transport, MakeZmqTransport(self, Peer::Kind::kHeartbeat));
  transport->SetSecret(secret);
  return std::unique_ptr<HeartbeatThread>(new HeartbeatThread(std::move(transport), faults));
}

HeartbeatThread::HeartbeatThread(std::unique_ptr<Transport> transport,
                                 const proto::FaultSettings& faults)
    : transport_(std::move(transport)),
      heartbeater_(faults),
      thread_(StartQuietThread([this] { Run(); })) {}

HeartbeatThread::~HeartbeatThread() {
  stopping_ = true;
  transport_->Wake();
  thread_.join();
}

void HeartbeatThread::SetCoordinator(const proto::Endpoint& endpoint) {
  const std::lock_guard lock(mutex_);
  pulse_.coordinator = endpoint;
}

void HeartbeatThread::SetActivity(proto::Activity activity) {
  const std::lock_guard lock(mutex_);
  pulse_.activity = activity;
}

void HeartbeatThread::SetPause(Time until, std::string reason) {
  const std::lock_guard lock(mutex_);
  pulse_.paused_until = until;
  pulse_.pause_reason = std::move(reason);
}

void HeartbeatThread::Run() {
  // The member's main link reports the same troubles.
  Shell shell(heartbeater_, *transport_, [](const Outbox::LogEntry& /*entry*/) {});
  while (!stopping_) {
    {
      const std::lock_guard lock(mutex_);
      heartbeater_.Set(Now(), pulse_);
    }
    shell.Turn();
  }
}

}  // namespace pawl
