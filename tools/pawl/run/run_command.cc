#include <fcntl.h>
#include <gflags/gflags.h>

#include <cstdlib>
#include <functional>

#include "common/base/strings.h"
#include "common/job/inherited.h"
#include "common/job/job.h"
#include "common/program/program.h"
#include "common/run_folder/run_files.h"
#include "common/run_folder/run_folder.h"
#include "common/run_folder/run_record.h"
#include "tools/pawl/command/commands.h"
#include "tools/pawl/run/finished_run.h"
#include "tools/pawl/run/folder_claim.h"
#include "tools/pawl/run/process/signals.h"
#include "tools/pawl/run/run_loop.h"

DEFINE_string(role, "", "shard or worker: supervise only that part of a run that spans hosts");
DEFINE_uint32(index, 0, "which shard, or which host of workers (default: the scheduler's)");
DEFINE_uint32(replica, 0, "with cluster.replicas = 2: which of the shard's twins, 0 or 1");
DEFINE_uint32(workers, 0, "how many workers to run here (default: one for each GPU, else one)");
DEFINE_string(listen, "", "HOST:PORT for the shard to bind (default: a free port on loopback)");
DEFINE_string(advertise, "", "HOST:PORT by which others reach the shard (default: the one bound)");
DEFINE_int32(listen_fd, -1, "an inherited TCP socket for the shard to use instead of binding one");
DEFINE_string(health_file, "", "a file to touch every second, for liveness probes");

namespace pawl {
namespace {

constexpr std::string_view kRunUsage = R"(Usage: pawl run JOB [section.key=value ...]
       pawl run JOB --role shard|worker [flags] [section.key=value ...]

Starts the job's shards and workers on this host, and restarts those that fail. A run that has a
checkpoint resumes. Ctrl-C saves and stops.

With --role it starts one shard, or this host's workers. The index comes from --index, SLURM_PROCID,
OMPI_COMM_WORLD_RANK, JOB_COMPLETION_INDEX or TF_CONFIG. With cluster.replicas = 2, a scheduler's
indices from cluster.shards on are the twins.

Exit status: 0 finished, 1 failed, 2 bad input, 128 + N stopped by signal N.)";

// If a standard stream was closed, the next file to be opened would take its place.
void FillStandardStreams() {
  Descriptor null(open("/dev/null", O_RDWR));
  while (null.valid() && null.get() <= STDERR_FILENO) {
    null.Release();
    null = Descriptor(open("/dev/null", O_RDWR));
  }
}

template <typename Value>
std::optional<Value> IfGiven(const char* flag, const Value& value) {
  if (gflags::GetCommandLineFlagInfoOrDie(flag).is_default) return std::nullopt;
  return value;
}

run::RoleFlags GivenRoleFlags() {
  return {IfGiven("role", FLAGS_role),           IfGiven("index", FLAGS_index),
          IfGiven("workers", FLAGS_workers),     IfGiven("listen", FLAGS_listen),
          IfGiven("advertise", FLAGS_advertise), IfGiven("listen_fd", FLAGS_listen_fd),
          IfGiven("replica", FLAGS_replica)};
}

Result<int> Supervise(const std::vector<std::string>& arguments) {
  const std::vector<std::string> flags = {"role",      "index",     "workers",     "listen",
                                          "advertise", "listen_fd", "health_file", "replica"};
  PAWL_ASSIGN_OR_RETURN(const auto words, ParseFlags(arguments, flags, kRunUsage));
  if (words.empty()) return Status::BadInput("expected a job file; try --help");
  const JobSource source = {words.front(), {words.begin() + 1, words.end()}};
  PAWL_ASSIGN_OR_RETURN(const LoadedJob loaded, LoadJob(source));
  HandDownJob(loaded);
  UnbindFromRunFolder();
  PAWL_ASSIGN_OR_RETURN(const auto role,
                        run::LocalRole::Choose(GivenRoleFlags(), loaded, std::getenv));
  const proto::Job job = role.AsSeenFromHere(loaded.settings);
  PAWL_ASSIGN_OR_RETURN(const Path program, OwnProgram());
  PAWL_ASSIGN_OR_RETURN(auto commands,
                        run::MakeCommands(loaded, source, role, program.parent_path()));
  run::HealthFile health(FLAGS_health_file);
  if (const Status touched = health.Touch(Now()); !touched.ok()) {
    return Status::BadInput(touched.message());
  }

  PAWL_ASSIGN_OR_RETURN(const auto reaper, run::Reaper::Start());
  std::optional<FolderLock> lock;
  if (role.child_list.HasCoordinator()) {
    const Result<RunIdentity> identity = PrepareRunFolder(loaded.settings);
    PAWL_RETURN_IF_ERROR(loaded.Pinpoint(identity.status()));
    const Duration patience =
        role.child_list.whole ? Duration() : Timing(job.faults()).give_up_after;
    PAWL_ASSIGN_OR_RETURN(auto claim, run::ClaimRunFolder(job.run().dir(), patience, health));
    if (!claim.lock) return kExitSignalBase + claim.stop_signal;
    lock = std::move(claim.lock);
    // A child that is restarted must not make the folder anew, or join the next run there.
    const std::string binding = BindToRunFolder(job.run().dir(), identity->run_id);
    for (run::Command& command : commands) command.environment.push_back(binding);
  } else if (job.cluster().has_secret_file()) {
    PAWL_RETURN_IF_ERROR(loaded.Pinpoint(ReadSecret(job).status()));
  }
  if (lock) PAWL_RETURN_IF_ERROR(IsBoundToStore(RealFileSystem(), job.run().dir(), job).status());
  run::RecordMirror mirror(job);
  const Status copied = mirror.Start(health);
  if (copied.code() == Status::Code::kBadInput) return copied;
  // The coordinator says what is wrong with the store, or waits for it.
  if (!copied.ok() && !lock) {
    PrintNote("warning: this host may miss the run's finish, since it cannot copy its record: " +
              Printable(copied.message()));
  }
  if (run::SayIfFinished(loaded.settings)) return 0;
  PAWL_ASSIGN_OR_RETURN(Descriptor signals, run::DivertSignals());

  std::optional<EventLog> events;
  if (lock) {
    PAWL_ASSIGN_OR_RETURN(events, EventLog::Open(job.run().dir()));
    PrintNote("run folder: " + job.run().dir());
  }
  PAWL_ASSIGN_OR_RETURN(auto transport, MakeZmqTransport(NewIncarnation()));
  return run::RunLoop(job, role.child_list, std::move(commands), *reaper, std::move(signals),
                      std::move(health), std::move(events), std::move(transport), mirror)
      .Run();
}

}  // namespace

int RunRunCommand(const std::vector<std::string>& arguments) {
  FillStandardStreams();
  const Result<int> exit_status = Supervise(arguments);
  return exit_status.ok() ? *exit_status : ExitStatus(exit_status.status());
}

}  // namespace pawl
