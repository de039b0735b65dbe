#include "ps/coordinator_thread.h"

#include <glog/logging.h>

#include <mutex>

#include "common/shell/shell.h"

namespace pawl {
namespace {

// A predecessor that was just killed takes a moment to let go.
Result<FolderLock> TakeCoordinatorLock(const Path& run_dir) {
  const Time deadline = Now() + std::chrono::seconds(2);
  while (true) {
    Result<FolderLock> lock = FolderLock::Take(run_dir, kCoordinatorRole);
    if (lock.ok() || Now() > deadline) return lock;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace

Result<std::unique_ptr<CoordinatorThread>> CoordinatorThread::Start(
    const proto::Job& job, const RunIdentity& identity, const std::string& listen_host,
    const std::string& advertised_host) {
  PAWL_ASSIGN_OR_RETURN(FolderLock lock, TakeCoordinatorLock(job.run().dir()));
  PAWL_ASSIGN_OR_RETURN(EventLog events, EventLog::Open(job.run().dir()));

  Address bind = {listen_host};
  Address known = {advertised_host};
  if (job.cluster().has_coordinator()) {
    PAWL_ASSIGN_OR_RETURN(known, Address::Parse(job.cluster().coordinator()));
    // A name may stand for a service address that is none of this host's.
    const bool v6 = known.host.find(':') != std::string::npos;
    const bool host_chosen = !bind.IsLoopback() && !bind.IsWildcard();
    if (!host_chosen) bind.host = v6 ? "::" : "0.0.0.0";
    if (known.IsLoopback()) bind.host = known.host;
    bind.port = known.port;
  }
  PAWL_ASSIGN_OR_RETURN(Listener listener, Listener::Bind(bind));
  known.port = listener.address.port;
  proto::Endpoint endpoint;
  endpoint.set_address(known.ToString());
  endpoint.set_encrypted(
      ShouldEncrypt(job.cluster(), known.IsLoopback() && listener.address.IsLoopback()));

  const Incarnation incarnation = NewIncarnation();
  PAWL_ASSIGN_OR_RETURN(std::unique_ptr<Transport> transport, MakeZmqTransport(incarnation));
  transport->SetSecret(identity.secret);
  PAWL_RETURN_IF_ERROR(transport->Listen(std::move(listener), endpoint.encrypted()));

  const bool predecessor_died = WithdrawCoordinator(job.run().dir());
  PAWL_RETURN_IF_ERROR(PublishCoordinator(job.run().dir(), endpoint));
  std::unique_ptr<CoordinatorThread> thread(
      new CoordinatorThread({job, incarnation, identity.run_id}, std::move(lock),
                            std::move(transport), std::move(events)));
  if (predecessor_died) {
    proto::Event& lost = thread->coordinator_.outbox().Emit(proto::Event::SHARD_LOST);
    lost.set_shard(0);
    lost.set_reason(proto::Event::DISCONNECTED);
    lost.set_detail("it ended without stopping the run");
  }
  thread->thread_ = StartQuietThread([self = thread.get()] { self->Run(); });
  return thread;
}

CoordinatorThread::CoordinatorThread(const Coordinator::Options& options, FolderLock lock,
                                     std::unique_ptr<Transport> transport, EventLog events)
    : lock_(std::move(lock)),
      run_dir_(options.job.run().dir()),
      transport_(std::move(transport)),
      coordinator_(options, RealFileSystem()),
      events_(std::make_shared<EventLog>(std::move(events))),
      event_lane_(coordinator_.timing().shard_timeout),
      console_lane_(coordinator_.timing().heartbeat_timeout) {}

CoordinatorThread::~CoordinatorThread() {
  abandoned_ = true;
  if (thread_.joinable()) thread_.join();
  WithdrawCoordinator(run_dir_);
}

proto::Ending CoordinatorThread::Join() {
  thread_.join();
  return coordinator_.ending();
}

void CoordinatorThread::Run() {
  Shell shell(coordinator_, *transport_, [this](Outbox::LogEntry entry) { Log(std::move(entry)); });
  while (!coordinator_.done() && !abandoned_) {
    if (stop_signal_ != 0) coordinator_.RequestStop(stop_signal_);
    shell.Turn();
    closing_ = coordinator_.ending().has_kind();
  }
  done_ = true;
}

void CoordinatorThread::Log(Outbox::LogEntry entry) {
  if (const auto* event = std::get_if<proto::Event>(&entry)) {
    event_lane_.Post([events = events_, event = *event, time = UnixSeconds()] {
      static std::once_flag warned;
      const Status appended = events->Append(event, time);
      if (appended.ok()) return;
      std::call_once(warned, [&] { LOG(WARNING) << "warning: " << appended.message(); });
    });
    // The program's last line gives the cause.
    if (event->event() == proto::Event::RUN_FAILED) return;
    entry = DescribeEvent(*event);
  }
  console_lane_.Post([line = std::get<std::string>(std::move(entry))] { LOG(INFO) << line; });
}

}  // namespace pawl
