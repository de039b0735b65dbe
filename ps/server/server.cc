#include "ps/server/server.h"

#include <glog/logging.h>
#include <unistd.h>

#include <thread>

#include "common/base/strings.h"
#include "common/program/program.h"
#include "common/protocol/endings.h"
#include "common/run_folder/run_folder.h"
#include "common/shell/heartbeat_thread.h"
#include "common/shell/shell.h"
#include "common/store/stores.h"
#include "common/transport/hosts.h"
#include "ps/checkpoint/remote/store_router.h"
#include "ps/server/coordinator_thread.h"
#include "ps/server/shortage_watch.h"
#include "ps/shard/shard.h"

namespace pawl {
namespace {

// More would only wait for memory.
constexpr size_t kMostThreads = 16;
// Each encrypts about 1 GB/s, and costs nothing while it has no caller.
constexpr int kNetworkThreads = 8;

// A scheduler may start a process before it has given out its name. The wait ends well before a
// supervisor's does, and without an error, since others may know a name that this host does not.
// False if a signal ended it.
bool AwaitOwnNames(const ServerOptions& options) {
  const Duration patience = Timing(options.job.faults()).shard_timeout / 2;
  const Time deadline = Now() + patience;
  for (const std::optional<Address>& address : {options.listen, options.advertise}) {
    for (bool first = true; address && Now() < deadline; first = false) {
      const Status resolved = Resolve(address->host).status();
      if (resolved.ok()) break;
      if (StopSignal() != 0) return false;
      LOG_IF(WARNING, first) << fmt::format("warning: shard {} waits up to {} for its name; {}",
                                            options.shard, FormatDuration(patience),
                                            resolved.message());
      std::this_thread::sleep_for(std::chrono::milliseconds(250));
    }
  }
  return true;
}

// Nothing listens beyond loopback unless a flag or the coordinator's address asks for it.
Result<Listener> BindDataSocket(const ServerOptions& options) {
  if (options.listen_fd) return Listener::Inherit(*options.listen_fd);
  if (options.listen) return Listener::Bind(*options.listen);
  const Result<Address> coordinator = Address::Parse(options.job.cluster().coordinator());
  if (!coordinator.ok() || coordinator->IsLoopback()) return Listener::Bind({"127.0.0.1"});
  return Listener::Bind({"0.0.0.0"});
}

Address AdvertisedAddress(const ServerOptions& options, const Address& bound) {
  Address address = options.advertise.value_or(bound);
  if (address.IsWildcard()) address.host = OwnAddress();
  if (address.port == 0) address.port = bound.port;
  return address;
}

Result<proto::Ending> RunShard(const proto::Job& job, const RunIdentity& identity,
                               const proto::Hello& hello, Listener listener,
                               CoordinatorThread* coordinator) {
  const Incarnation incarnation = NewIncarnation();
  PAWL_ASSIGN_OR_RETURN(const auto heartbeats,
                        HeartbeatThread::Start(incarnation, job.faults(), identity.secret));
  PAWL_ASSIGN_OR_RETURN(const auto transport,
                        MakeZmqTransport(incarnation, Peer::Kind::kCaller, kNetworkThreads));
  transport->SetSecret(identity.secret);
  const std::string bound_host = listener.address.host;
  PAWL_RETURN_IF_ERROR(transport->Listen(std::move(listener), hello.endpoint().encrypted()));

  // Disk jobs that hang outlive the shard.
  static auto* const storage = new StoreRouter(RealStore(), RealStorage(),
                                               Path(job.run().dir()) / kUploadsName / hello.name());
  Shard shard(job, incarnation, hello, storage->storage(), SharingGroup(job.cluster()),
              std::min(UsableCores(), kMostThreads));
  Shell shell(shard, *transport, [](const Outbox::LogEntry& entry) {
    LOG(INFO) << Printable(std::get<std::string>(entry));
  });
  ShortageWatch shortages(shard);
  for (bool ticked = true; !shard.ending(); ticked = shortages.Turn(shell)) {
    if (coordinator != nullptr && coordinator->done()) return proto::Ending();
    if (const int signal = StopSignal(); signal != 0) {
      shard.RequestStop(signal);
      if (coordinator != nullptr) coordinator->RequestStop(signal);
    }
    if (ticked && shard.searching()) {
      Location location = Locate(job);
      if (!location.run_id.empty() && location.run_id != identity.run_id) {
        // Neither its address nor its finish concerns this shard.
        location = {.from_folder = location.from_folder,
                    .problem = FolderIsGone(job.run().dir()).message()};
      }
      if (location.coordinator && coordinator != nullptr) {
        PAWL_ASSIGN_OR_RETURN(const Address known, Address::Parse(location.coordinator->address()));
        location.coordinator->set_address(CoordinatorFromWithin(known, bound_host).ToString());
      }
      if (location.coordinator) heartbeats->SetCoordinator(*location.coordinator);
      shard.OnLocation(std::move(location));
    }
  }
  return *shard.ending();
}

}  // namespace

Result<proto::Ending> Serve(const ServerOptions& options) {
  const proto::Job& job = options.job;
  if (Locate(job).finished) {
    LOG(INFO) << "the run in " << job.run().dir() << " has already finished";
    return FinishedEnding();
  }
  PAWL_ASSIGN_OR_RETURN(const RunIdentity identity, PrepareRunFolder(job));
  if (!AwaitOwnNames(options)) return StoppedEnding(StopSignal());
  PAWL_ASSIGN_OR_RETURN(Listener listener, BindDataSocket(options));
  const Address advertised = AdvertisedAddress(options, listener.address);

  proto::Hello hello =
      MakeHello(job, "shard-" + ShardLabel(options.shard, options.replica), getpid(), HostName());
  hello.set_shard(options.shard);
  hello.set_replica(options.replica);
  hello.mutable_endpoint()->set_address(advertised.ToString());
  hello.mutable_endpoint()->set_encrypted(
      ShouldEncrypt(job.cluster(), advertised.IsLoopback() && listener.address.IsLoopback()));
  if (!options.coordinates()) return RunShard(job, identity, hello, std::move(listener), nullptr);

  // Nobody could reach a loopback listener by another name.
  const std::string host = listener.address.IsLoopback() ? listener.address.host : advertised.host;
  PAWL_ASSIGN_OR_RETURN(const auto coordinator,
                        CoordinatorThread::Start(job, identity, listener.address.host, host));
  Result<proto::Ending> ending =
      RunShard(job, identity, hello, std::move(listener), coordinator.get());
  // If only the shard has ended, a replacement will bring a new coordinator.
  return coordinator->closing() ? coordinator->Join() : ending;
}

}  // namespace pawl
