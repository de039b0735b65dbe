#ifndef PAWL_TOOLS_PAWL_RUN_LOCAL_ROLE_LOCAL_ROLE_H_
#define PAWL_TOOLS_PAWL_RUN_LOCAL_ROLE_LOCAL_ROLE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/job.h"
#include "common/os/descriptor.h"
#include "tools/pawl/run/local_role/placement.h"
#include "tools/pawl/run/policy/child_list.h"

namespace pawl::run {

// The flags of `pawl run` that say what it is to start.
struct RoleFlags {
  std::optional<std::string> role;
  std::optional<uint32_t> index;
  std::optional<uint32_t> workers;
  std::optional<std::string> listen;
  std::optional<std::string> advertise;
  std::optional<int> listen_fd;
  std::optional<uint32_t> replica;
};

// The processes of a run that are this host's: all of them, one shard, or some workers.
struct LocalRole {
  // kBadInput for flags that do not fit each other or the job.
  static Result<LocalRole> Choose(const RoleFlags& flags, const LoadedJob& job,
                                  const Environment& environment);

  // The job with the coordinator's address as this host should dial it.
  proto::Job AsSeenFromHere(proto::Job job) const;

  ChildList child_list;
  std::vector<std::string> gpus;  // The workers take them in turn.
  std::vector<std::string> shard_flags;
  std::string listen_host = "0.0.0.0";
  Descriptor socket;  // Of --listen_fd. Each life of the shard inherits it.
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_LOCAL_ROLE_LOCAL_ROLE_H_
