#include "tools/pawl/run/local_role/local_role.h"

#include <fcntl.h>

#include <algorithm>
#include <tuple>

#include "common/base/limits.h"
#include "common/job/checks.h"
#include "common/model/plan.h"
#include "common/transport/hosts.h"
#include "common/transport/transport.h"

namespace pawl::run {
namespace {

Status CheckFlagsFitRole(const RoleFlags& flags) {
  const bool shard = flags.role == "shard";
  const bool worker = flags.role == "worker";
  if (flags.role && !shard && !worker) {
    return Status::BadInput(fmt::format("--role must be shard or worker, not '{}'", *flags.role));
  }
  const std::tuple<bool, std::string_view, std::string_view> misfits[] = {
      {flags.index && !flags.role, "index", "shard or --role worker"},
      {flags.workers && !worker, "workers", "worker; for a whole run, set cluster.workers"},
      {flags.replica && !shard, "replica", "shard"},
      {flags.listen && !shard, "listen", "shard"},
      {flags.advertise && !shard, "advertise", "shard"},
      {flags.listen_fd && !shard, "listen_fd", "shard"},
  };
  for (const auto& [misfit, flag, role] : misfits) {
    if (misfit) return Status::BadInput(fmt::format("--{} needs --role {}", flag, role));
  }
  if (flags.listen && flags.listen_fd) {
    return Status::BadInput("give either --listen or --listen_fd");
  }
  return {};
}

Result<LocalRole> ShardPart(const RoleFlags& flags, const LoadedJob& job,
                            std::optional<uint32_t> index) {
  if (!index) {
    return Status::BadInput(
        "--role shard needs an index: give --index, or set SLURM_PROCID, OMPI_COMM_WORLD_RANK, "
        "JOB_COMPLETION_INDEX or TF_CONFIG");
  }
  // A scheduler's tasks go on through the twins.
  const proto::ClusterSettings& cluster = job.settings.cluster();
  const bool twin =
      !flags.index && !flags.replica && *index / cluster.shards() == 1 && HasTwins(cluster);
  const uint32_t shard = twin ? *index - cluster.shards() : *index;
  const uint32_t replica = flags.replica.value_or(twin ? 1 : 0);
  PAWL_RETURN_IF_ERROR(CheckHasShard(job, shard, replica));
  LocalRole role = {ChildList::OneShard(shard, replica)};
  if (flags.listen) {
    const Result<Address> address = Address::Parse(*flags.listen);
    if (!address.ok()) return address.status().Within("--listen");
    role.listen_host = address->host;
    role.shard_flags.push_back("--listen=" + *flags.listen);
  }
  if (flags.advertise) {
    PAWL_RETURN_IF_ERROR(Address::Parse(*flags.advertise).status().Within("--advertise"));
    role.shard_flags.push_back("--advertise=" + *flags.advertise);
  }
  if (flags.listen_fd) {
    // A copy, since the original may be a standard stream, which a child does not inherit.
    PAWL_ASSIGN_OR_RETURN(Listener listener, Listener::Inherit(*flags.listen_fd));
    fcntl(listener.socket.get(), F_SETFD, 0);
    role.listen_host = listener.address.host;
    role.socket = std::move(listener.socket);
    role.shard_flags.push_back(fmt::format("--listen_fd={}", role.socket.get()));
  }
  return role;
}

Result<LocalRole> WorkerPart(const RoleFlags& flags, std::optional<uint32_t> index,
                             std::vector<std::string> gpus) {
  const size_t count = flags.workers ? *flags.workers : std::max<size_t>(gpus.size(), 1);
  if (count == 0 || count > kMaxWorkers) {
    return Status::BadInput(fmt::format("--workers must be from 1 to {}", kMaxWorkers));
  }
  const std::string host = HostName();
  const std::string place = index ? std::to_string(*index) : host.substr(0, host.find('.'));
  const std::string token = fmt::format("{:08x}", static_cast<uint32_t>(NewIncarnation()));
  return LocalRole{ChildList::Workers(count, place, token), std::move(gpus)};
}

}  // namespace

Result<LocalRole> LocalRole::Choose(const RoleFlags& flags, const LoadedJob& job,
                                    const Environment& environment) {
  PAWL_RETURN_IF_ERROR(CheckFlagsFitRole(flags));
  if (!flags.role)
    return LocalRole{ChildList::WholeRun(job.settings.cluster()), VisibleGpus(environment)};
  std::optional<uint32_t> index = flags.index;
  if (!index) {
    PAWL_ASSIGN_OR_RETURN(index, IndexFromScheduler(environment));
  }
  return flags.role == "shard" ? ShardPart(flags, job, index)
                               : WorkerPart(flags, index, VisibleGpus(environment));
}

proto::Job LocalRole::AsSeenFromHere(proto::Job job) const {
  const Result<Address> known = Address::Parse(job.cluster().coordinator());
  if (!child_list.HasCoordinator() || !known.ok()) return job;
  proto::ClusterSettings& cluster = *job.mutable_cluster();
  if (ShouldEncrypt(cluster, known->IsLoopback())) {
    cluster.set_encrypt(proto::ClusterSettings::TRUE);
  }
  cluster.set_coordinator(CoordinatorFromWithin(*known, listen_host).ToString());
  return job;
}

}  // namespace pawl::run
