#include "ps/server/coordinator_thread.h"

#include <list>

#include "common/base/hash.h"
#include "common/run_folder/address_file.h"
#include "common/run_folder/status_file.h"
#include "common/shell/shell.h"
#include "common/store/stores.h"

namespace pawl {

Result<std::unique_ptr<CoordinatorThread>> CoordinatorThread::Start(
    const proto::Job& job, const RunIdentity& identity, const std::string& listen_host,
    const std::string& advertised_host) {
  PAWL_ASSIGN_OR_RETURN(std::shared_ptr<OwnedFolder> folder, OwnedFolder::Take(job.run().dir()));
  const Incarnation incarnation = NewIncarnation();
  // A disk job that hangs outlives the coordinator, and the process has no other run to serve.
  static auto* const in_use = new std::list<Holdings>;
  Holdings& holdings = in_use->emplace_back(folder, job, incarnation);
  PAWL_ASSIGN_OR_RETURN(std::unique_ptr<RunMonitor> monitor,
                        RunMonitor::Start(job, folder, holdings.store));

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

  PAWL_ASSIGN_OR_RETURN(std::unique_ptr<Transport> transport, MakeZmqTransport(incarnation));
  transport->SetSecret(identity.secret);
  PAWL_RETURN_IF_ERROR(transport->Listen(std::move(listener), endpoint.encrypted()));

  // Only a coordinator that died leaves its address behind. Removing it first makes room.
  const bool predecessor_died = folder->files().ReadFile(folder->path() / kAddressName).ok();
  std::ignore = folder->files().Remove(folder->path() / kAddressName);
  PAWL_ASSIGN_OR_RETURN(FolderLock address_lock,
                        PublishAddress(folder->files(), folder->path(), endpoint));
  // With a store, the next coordinator of the same run may have another folder.
  const std::string run_id =
      holdings.store ? ToHex(Hash(job.checkpoint().store())) : identity.run_id;
  std::unique_ptr<CoordinatorThread> thread(
      new CoordinatorThread({job, incarnation, run_id}, holdings, std::move(address_lock),
                            std::move(transport), std::move(monitor)));
  if (predecessor_died) {
    proto::Event& lost = thread->coordinator_.outbox().Emit(proto::Event::SHARD_LOST);
    lost.set_shard(0);
    lost.set_replica(0);
    lost.set_reason(proto::Event::DISCONNECTED);
    lost.set_detail("it ended without stopping the run");
  }
  thread->thread_ = StartQuietThread([self = thread.get()] { self->Run(); });
  return thread;
}

CoordinatorThread::Holdings::Holdings(std::shared_ptr<OwnedFolder> taken, const proto::Job& job,
                                      Incarnation incarnation)
    : folder(std::move(taken)),
      store(job.checkpoint().has_store()
                ? std::make_shared<OwnedStore>(RealStore(), job.checkpoint().store(), RealStorage(),
                                               incarnation)
                : nullptr),
      router(RealStore(), {folder->files(), RocksDatabases()}, {}, store) {}

CoordinatorThread::CoordinatorThread(const Coordinator::Options& options, Holdings& holdings,
                                     FolderLock address_lock, std::unique_ptr<Transport> transport,
                                     std::unique_ptr<RunMonitor> monitor)
    : folder_(holdings.folder),
      store_(holdings.store),
      address_lock_(std::move(address_lock)),
      transport_(std::move(transport)),
      coordinator_(options, holdings.router.storage()),
      monitor_(std::move(monitor)) {}

CoordinatorThread::~CoordinatorThread() {
  abandoned_ = true;
  if (thread_.joinable()) thread_.join();
  std::ignore = folder_->files().Remove(folder_->path() / kAddressName);
}

proto::Ending CoordinatorThread::Join() {
  thread_.join();
  return coordinator_.ending();
}

void CoordinatorThread::Run() {
  Shell shell(coordinator_, *transport_,
              [this](Outbox::LogEntry entry) { monitor_->Log(std::move(entry)); });
  for (Time status_due; !coordinator_.done() && !abandoned_;) {
    if (folder_->gone() && !closing_) coordinator_.Abort(FolderIsGone(folder_->path()));
    if (store_ && store_->lost() && !closing_) coordinator_.Abort(store_->Loss());
    if (stop_signal_ != 0) coordinator_.RequestStop(stop_signal_);
    if (shell.Turn() && Now() >= status_due) {
      TellStatus();
      status_due = Now() + kStatusPeriod;
    }
    closing_ = coordinator_.ending().has_kind();
  }
  TellStatus();
  done_ = true;
}

void CoordinatorThread::TellStatus() {
  proto::RunStatus status;
  coordinator_.DescribeRun(status);
  monitor_->OnStatus(std::move(status));
}

}  // namespace pawl
