// Runs the real protocol classes on a fake clock, network and disk. A seed picks the cluster, the
// job and the faults, and replays them exactly.

#include <gflags/gflags.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "common/program/program.h"
#include "tests/sim/faults.h"

DEFINE_uint64(first, 0, "the first seed");
DEFINE_uint64(seeds, 1, "how many seeds to run");
DEFINE_bool(verbose, false, "print the scenario and all that happens");
DEFINE_bool(tally, false, "print how often each thing happened, and fail if one never did");

namespace pawl::sim {
namespace {

// After the last fault has healed. Giving up would take far longer.
constexpr Duration kTimeToFinish = std::chrono::seconds(60);

constexpr const char* kMustHappen[] = {
    "AUDIT_FAILED",
    "CHECKPOINT_FAILED",
    "EVAL",
    "FAILED_OVER",
    "RESUMED",
    "RUN_FAILED",
    "RUN_STOPPED",
    "SHARD_LOST disconnected",
    "SHARD_LOST heartbeat",
    "STALL_WARNING",
    "STEP_SKIPPED",
    "WORKER_EVICTED bad_gradient",
    "WORKER_EVICTED disconnected",
    "WORKER_EVICTED error",
    "WORKER_EVICTED heartbeat",
    "WORKER_EVICTED stalled",
    "WORKER_EVICTED unreachable",
    "WORKER_LEFT",
    "best kept",
    "borrowed push",
    "connection reset",
    "conviction",
    "crawling payload",
    "death within a disk job",
    "dry run",
    "event heard",
    "every replica lost",
    "fault: one shard",
    "feed sent again",
    "final weights",
    "finale",
    "frozen chunk lost",
    "frozen chunks linked",
    "frozen parcel pulled",
    "frozen tensor changed",
    "incremental save",
    "lent push",
    "step of weight 0",
    "lookup",
    "lookup of several parts",
    "lookup of several tables",
    "out of patience",
    "pre-summed push",
    "prefetch for the next step",
    "push of another generation",
    "replica far behind",
    "replica kept",
    "rows copied",
    "save cut short",
    "set aside",
    "shard goes on",
    "shard skips ahead",
    "shared answer",
    "shared rows pushed",
    "snapshot downloaded",
    "snapshot gone",
    "snapshot uploaded",
    "streams ended",
    "turn",
    "turn after a broken one",
    "wait for the store",
    "withdrawn batch",
    "worker on trial",
};

std::string replay_line;

void PrintReplayLineAndDie(int signal) {
  std::ignore = write(STDERR_FILENO, replay_line.data(), replay_line.size());
  _exit(kExitSignalBase + signal);
}

// Returns the rule that was broken, or "".
std::string Simulate(uint64_t seed, Tally& tally) {
  const Scenario scenario = Scenario::FromSeed(seed);
  if (FLAGS_verbose) {
    fmt::print("{}\n{}\n", scenario.job.ShortDebugString(), scenario.model.ShortDebugString());
  }
  Scheduler scheduler(seed);
  Referee referee(scenario, scheduler, tally, FLAGS_verbose);
  World world(scheduler, referee);
  Cluster cluster(scenario, scheduler, world, referee);
  const Faults faults(scenario, scheduler, world, cluster, referee);

  // Nothing is left to happen only once every process has ended and none is to be restarted.
  while (referee.violation().empty() && scheduler.RunNext()) {
    const Time healed = std::max(faults.healed(), world.last_death_on_disk());
    if (scheduler.now() < healed + kTimeToFinish) continue;
    // A slow disk may still have jobs for a process that has ended.
    for (const Process& process : world.processes())
      referee.Expect(!process.alive, process.name + " did not end");
  }
  referee.CheckResult(cluster.FinishedDigest().value_or("none"), cluster.storage());
  if (scenario.weather == Scenario::Weather::kCalm && !scenario.bad_worker &&
      scenario.job.checkpoint().has_store()) {
    referee.Expect(world.objects().Unused(scenario.job.checkpoint().store()).empty(),
                   "the store keeps what no checkpoint needs");
  }
  return referee.violation();
}

int Main(const char* program, const std::vector<std::string>& arguments) {
  const auto rest =
      ParseFlags(arguments, {"first", "seeds", "verbose", "tally"},
                 "Usage: simulator [--first SEED] [--seeds COUNT] [--verbose] [--tally]");
  if (!rest.ok()) return ExitStatus(rest.status());
  for (const int signal : {SIGABRT, SIGSEGV}) std::signal(signal, PrintReplayLineAndDie);

  Tally tally;
  for (uint64_t seed = FLAGS_first; seed < FLAGS_first + FLAGS_seeds; ++seed) {
    replay_line = fmt::format("replay it with: {} --first {} --verbose\n", program, seed);
    const std::string violation = Simulate(seed, tally);
    if (violation.empty()) continue;
    fmt::print("seed {} failed {}\n{}", seed, violation, replay_line);
    return kExitFailed;
  }
  if (FLAGS_tally) {
    for (const auto& [what, count] : tally) fmt::print("{:10} {}\n", count, what);
    for (const char* what : kMustHappen) {
      if (!tally.contains(what))
        return ExitStatus(Status::Failed(fmt::format("no seed had: {}", what)));
    }
  }
  fmt::print("{} seeds ended with the fault-free result\n", FLAGS_seeds);
  return 0;
}

}  // namespace
}  // namespace pawl::sim

int main(int argc, char** argv) {
  pawl::InitProgram(argv[0]);
  return pawl::sim::Main(argv[0], {argv + 1, argv + argc});
}
