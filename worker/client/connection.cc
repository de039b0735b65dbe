#include "worker/client/connection.h"

#include <algorithm>

#include "common/run_folder/run_folder.h"

namespace pawl {
namespace {

constexpr uint32_t kMostNetworkThreads = 8;

}  // namespace

Result<std::unique_ptr<Connection>> Connection::Open(const proto::Job& job,
                                                     const proto::Hello& hello,
                                                     WorkerMemory& memory,
                                                     std::function<void(std::string_view)> log) {
  const Incarnation incarnation = NewIncarnation();
  const auto threads = static_cast<int>(std::min(job.cluster().shards(), kMostNetworkThreads));
  PAWL_ASSIGN_OR_RETURN(std::unique_ptr<Transport> transport,
                        MakeZmqTransport(incarnation, Peer::Kind::kCaller, threads));
  std::unique_ptr<Connection> connection(
      new Connection(job, hello, memory, incarnation, std::move(transport),
                     [log = std::move(log)](const Outbox::LogEntry& entry) {
                       log(std::get<std::string>(entry));
                     }));
  PAWL_RETURN_IF_ERROR(connection->Search());
  return connection;
}

Connection::Connection(const proto::Job& job, const proto::Hello& hello, WorkerMemory& memory,
                       Incarnation incarnation, std::unique_ptr<Transport> transport,
                       Shell::Log log)
    : job_(job),
      incarnation_(incarnation),
      session_(job, hello, memory),
      transport_(std::move(transport)),
      shell_(session_, *transport_, std::move(log)) {}

Result<bool> Connection::Turn(bool wait) {
  if (heartbeats_) heartbeats_->SetActivity(session_.activity());
  const bool ticked = shell_.Turn(wait);
  if (ticked && session_.searching()) PAWL_RETURN_IF_ERROR(Search());
  return ticked;
}

Status Connection::Search() {
  Location location = Locate(job_);
  if (!heartbeats_) {
    const Result<std::string> secret = ReadSecret(job_);
    if (secret.status().code() == Status::Code::kNotFound) {
      if (location.coordinator) {
        location.problem = secret.status().message() +
                           "; a worker that cannot see the run folder needs cluster.secret_file";
      }
      location.coordinator.reset();
    } else {
      PAWL_RETURN_IF_ERROR(secret.status());
      transport_->SetSecret(*secret);
      PAWL_ASSIGN_OR_RETURN(heartbeats_,
                            HeartbeatThread::Start(incarnation_, job_.faults(), *secret));
    }
  }
  if (location.coordinator) heartbeats_->SetCoordinator(*location.coordinator);
  session_.OnLocation(std::move(location));
  return {};
}

}  // namespace pawl
