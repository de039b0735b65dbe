#ifndef PAWL_TOOLS_PAWL_LAUNCH_REQUEST_H_
#define PAWL_TOOLS_PAWL_LAUNCH_REQUEST_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/job/job.h"

// What a job asks of a scheduler, whichever that is.
namespace pawl::launch {

// The time that a scheduler is asked to leave for the last save.
inline constexpr int kGraceSeconds = 120;

struct Role {
  std::string name;    // "shard" or "worker".
  uint32_t count = 0;  // Of tasks or pods.
  proto::LaunchSettings::Role settings;
  std::optional<uint64_t> memory_mib;
  bool twin = false;  // The shards with replica 1.
  bool beside_workers = false;
};

struct Request {
  // A task or pod runs one worker for each of its GPUs.
  uint32_t WorkersInATask() const {
    return worker.settings.gpus() > 0 ? worker.settings.gpus() : 1;
  }

  LoadedJob job;
  std::vector<std::string> overrides;
  // A DNS label that follows from the run folder, with room for a role and an index.
  std::string name;
  Role shard;
  Role twins;  // There are none unless cluster.replicas is 2.
  Role worker;
  uint64_t volume_mib = 0;
};

// `bytes` is the contents of source.file. Every failure is kBadInput.
Result<Request> ReadRequest(std::string_view bytes, const JobSource& source);

}  // namespace pawl::launch

#endif  // PAWL_TOOLS_PAWL_LAUNCH_REQUEST_H_
