#include <gflags/gflags.h>
#include <malloc.h>
#include <sys/prctl.h>

#include <csignal>
#include <string>
#include <vector>

#include "common/base/strings.h"
#include "common/job/checks.h"
#include "common/job/idle.h"
#include "common/job/inherited.h"
#include "common/os/shortage.h"
#include "common/program/program.h"
#include "common/protocol/endings.h"
#include "ps/server/server.h"
#include "ps/server/shortage_watch.h"

DEFINE_string(job, "", "the job file");
DEFINE_int32(shard, -1, "which shard this is, from 0; shard 0 also runs the coordinator");
DEFINE_uint32(replica, 0, "with cluster.replicas = 2: which of the shard's twins this is, 0 or 1");
DEFINE_string(listen, "", "HOST:PORT to bind for workers (default: a free port on loopback)");
DEFINE_string(advertise, "", "HOST:PORT by which others reach it (default: the one bound)");
DEFINE_int32(listen_fd, -1, "an inherited TCP socket to use instead of binding one");
DEFINE_bool(end_with_parent, false, "die when the thread that started this process ends");

namespace pawl {
namespace {

constexpr std::string_view kUsage =
    "Usage: ps_server --job JOB --shard K [--replica R] [--listen HOST:PORT]\n"
    "                 [--advertise HOST:PORT] [--listen_fd N] [--end_with_parent]\n"
    "                 [section.key=value ...]\n\n"
    "Keeps one shard of the job's parameters.";

Result<std::optional<Address>> AddressFlag(std::string_view name, const std::string& value) {
  if (value.empty()) return std::optional<Address>();
  const Result<Address> address = Address::Parse(value);
  if (!address.ok()) return address.status().Within(name);
  return std::optional(*address);
}

Result<proto::Ending> ServeFromFlags(const std::vector<std::string>& arguments) {
  PAWL_ASSIGN_OR_RETURN(
      const std::vector<std::string> overrides,
      ParseFlags(arguments,
                 {"job", "shard", "replica", "listen", "advertise", "listen_fd", "end_with_parent"},
                 kUsage));
  if (FLAGS_end_with_parent) prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (FLAGS_job.empty() || FLAGS_shard < 0) {
    return Status::BadInput("--job and --shard are required; try --help");
  }
  if (!FLAGS_listen.empty() && FLAGS_listen_fd >= 0) {
    return Status::BadInput("give either --listen or --listen_fd");
  }
  PAWL_ASSIGN_OR_RETURN(const LoadedJob job, LoadInheritedJob({FLAGS_job, overrides}));
  ServerOptions options = {job.settings, static_cast<uint32_t>(FLAGS_shard), FLAGS_replica};
  PAWL_RETURN_IF_ERROR(CheckHasShard(job, options.shard, options.replica));
  PAWL_ASSIGN_OR_RETURN(options.listen, AddressFlag("--listen", FLAGS_listen));
  PAWL_ASSIGN_OR_RETURN(options.advertise, AddressFlag("--advertise", FLAGS_advertise));
  if (FLAGS_listen_fd >= 0) options.listen_fd = FLAGS_listen_fd;
  if (options.coordinates()) {
    for (const std::string& warning : IdleSettings(job)) PrintNote(warning);
  }
  ExplainFatalShortages(options.shard);
  Result<proto::Ending> ending = Serve(options);
  const Status status = ending.ok() ? StatusOf(*ending) : ending.status();
  if (!status.ok()) return job.Pinpoint(WithRemedy({status.code(), Printable(status.message())}));
  return ending;
}

}  // namespace
}  // namespace pawl

int main(int argc, char** argv) {
  pawl::CatchStopSignals();
  pawl::InitProgram(argv[0]);
  // With an arena for each I/O thread, each would keep as many frames as it ever had at once.
  mallopt(M_ARENA_MAX, 1);
  const pawl::Result<pawl::proto::Ending> ending = pawl::ServeFromFlags({argv + 1, argv + argc});
  int status = pawl::ExitStatus(ending.status());
  if (ending.ok() && ending->kind() == pawl::proto::Ending::STOPPED) {
    status = pawl::kExitSignalBase + ending->signal();
  }
  pawl::EndProgram(status);
}
