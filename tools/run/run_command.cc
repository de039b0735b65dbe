#include "tools/run/run_command.h"

#include <fcntl.h>

#include <cstdio>
#include <thread>

#include "common/job/job.h"
#include "common/program/program.h"
#include "common/run_folder.h"
#include "common/run_record.h"
#include "tools/run/shell.h"

namespace pawl {
namespace {

constexpr std::string_view kRunUsage = R"(Usage: pawl run JOB [section.key=value ...]

Starts the job's shards and workers on this host, and restarts those that fail. A run that has a
checkpoint resumes. Ctrl-C saves and stops.

Exit status: 0 finished, 1 failed, 2 bad input, 128 + N stopped by signal N.)";

// If a standard stream was closed, the next file to be opened would take its place.
void FillStandardStreams() {
  Descriptor null(open("/dev/null", O_RDWR));
  while (null.valid() && null.get() <= STDERR_FILENO) {
    null.Release();
    null = Descriptor(open("/dev/null", O_RDWR));
  }
}

Result<Path> OwnFolder() {
  std::error_code error;
  const Path program = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return SystemError("cannot read /proc/self/exe", error.value());
  return program.parent_path();
}

// The shard 0 of a supervisor that was killed just now may still be dying.
Status RemoveStaleCoordinator(const Path& run_dir) {
  const Time deadline = Now() + std::chrono::seconds(2);
  while (true) {
    const Result<FolderLock> lock = FolderLock::Take(run_dir, kCoordinatorRole);
    if (lock.ok()) WithdrawCoordinator(run_dir);
    if (lock.ok() || Now() >= deadline) return lock.status();
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

// A record that cannot be read is left for the coordinator to report.
bool SayIfFinished(const proto::Job& job) {
  const Result<proto::RunRecord> record = ReadRunRecord(RealFileSystem(), job.run().dir());
  if (!record.ok() || !HasFinished(*record, job)) return false;
  const std::string line =
      fmt::format("the run in {} has already finished at step {}, digest {}\n", job.run().dir(),
                  record->finished().step(), record->finished().digest());
  std::fputs(line.c_str(), stderr);
  return true;
}

Result<int> Supervise(const std::vector<std::string>& arguments) {
  PAWL_ASSIGN_OR_RETURN(const auto words, ParseFlags(arguments, {}, kRunUsage));
  if (words.empty()) return Status::BadInput("expected a job file; try --help");
  const JobSource source = {words.front(), {words.begin() + 1, words.end()}};
  PAWL_ASSIGN_OR_RETURN(const LoadedJob loaded, LoadJob(source));
  const proto::Job& job = loaded.settings;
  const Path run_dir = job.run().dir();
  PAWL_ASSIGN_OR_RETURN(const Path programs, OwnFolder());
  PAWL_ASSIGN_OR_RETURN(auto commands, run::MakeCommands(loaded, source, programs));

  PAWL_ASSIGN_OR_RETURN(const auto reaper, run::Reaper::Start());
  const Result<RunIdentity> identity = PrepareRunFolder(job);
  if (!identity.ok()) return loaded.Pinpoint(identity.status());
  PAWL_ASSIGN_OR_RETURN(const FolderLock lock, FolderLock::Take(run_dir, "supervisor"));
  PAWL_RETURN_IF_ERROR(RemoveStaleCoordinator(run_dir));
  if (SayIfFinished(job)) return 0;

  PAWL_ASSIGN_OR_RETURN(EventLog events, EventLog::Open(run_dir));
  std::fputs(fmt::format("run folder: {}\n", run_dir.string()).c_str(), stderr);
  PAWL_ASSIGN_OR_RETURN(Descriptor signals, run::DivertSignals());
  PAWL_ASSIGN_OR_RETURN(auto transport, MakeZmqTransport(NewIncarnation()));
  transport->SetSecret(identity->secret);
  return run::Shell(job, std::move(commands), *reaper, std::move(signals), std::move(events),
                    std::move(transport))
      .Run();
}

}  // namespace

int RunRunCommand(const std::vector<std::string>& arguments) {
  FillStandardStreams();
  const Result<int> exit_status = Supervise(arguments);
  return exit_status.ok() ? *exit_status : ExitStatus(exit_status.status());
}

}  // namespace pawl
