#include "tools/pawl/launch/request.h"

#include <charconv>
#include <filesystem>

#include "common/base/hash.h"
#include "common/base/strings.h"
#include "common/job/checks.h"
#include "common/model/plan.h"

namespace pawl::launch {
namespace {

// Units are powers of 1024, as they are for Slurm. Kubernetes spells them with an "i".
Result<uint64_t> ReadMebibytes(const LoadedJob& job, std::string_view key, std::string_view text) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  std::string_view unit = text.substr(end - text.data());
  if (unit.ends_with('i')) unit.remove_suffix(1);
  const size_t power = unit.size() == 1 ? std::string_view("MGT").find(unit) : unit.npos;
  if (error != std::errc() || number == 0 || power == unit.npos) {
    return Status::BadInput(
               fmt::format(
                   R"(must be a whole number above 0 and M, G or T, such as "32G", not "{}")",
                   Excerpt(text)))
        .Within(job.Where(key));
  }
  return uint64_t{number} << (10 * power);
}

Result<Role> ReadRole(const LoadedJob& job, const std::string& name, uint32_t count,
                      const proto::LaunchSettings::Role& settings) {
  Role role = {name, count, settings};
  if (settings.has_memory()) {
    PAWL_ASSIGN_OR_RETURN(role.memory_mib, ReadMebibytes(job, fmt::format("launch.{}.memory", name),
                                                         settings.memory()));
  }
  return role;
}

std::string NameOfRun(const std::filesystem::path& run_dir) {
  constexpr size_t kLongest = 32;
  std::string name = "pawl-";
  for (const char c : LowerCase(run_dir.filename().string())) {
    if (name.size() == kLongest) break;
    if ((c >= 'a' && c <= 'z') || (c >= '0' && c <= '9')) {
      name += c;
    } else if (name.back() != '-') {
      name += '-';
    }
  }
  if (name.back() != '-') name += '-';
  return name + ToHex(Hash(run_dir.string()).substr(0, 4));
}

}  // namespace

Result<Request> ReadRequest(std::string_view bytes, const JobSource& source) {
  Request request;
  PAWL_ASSIGN_OR_RETURN(request.job, ParseJob(bytes, source));
  request.overrides = source.overrides;
  const LoadedJob& job = request.job;
  const proto::ClusterSettings& cluster = job.settings.cluster();
  const proto::LaunchSettings& launch = job.settings.launch();
  if (cluster.workers() > 0) PAWL_RETURN_IF_ERROR(CheckWorkersHaveAProgram(job));
  request.name = NameOfRun(job.settings.run().dir());
  PAWL_ASSIGN_OR_RETURN(request.shard, ReadRole(job, "shard", cluster.shards(), launch.shard()));
  if (HasTwins(cluster)) (request.twins = request.shard).twin = true;
  PAWL_ASSIGN_OR_RETURN(request.worker,
                        ReadRole(job, "worker", cluster.workers(), launch.worker()));
  PAWL_ASSIGN_OR_RETURN(request.volume_mib,
                        ReadMebibytes(job, "launch.volume_size", launch.volume_size()));
  return request;
}

}  // namespace pawl::launch
