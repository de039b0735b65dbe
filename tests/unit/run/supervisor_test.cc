#include <gtest/gtest.h>

#include <csignal>

#include "tests/unit/run/fake_run.h"

namespace pawl::run {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)
using proto::Event;

constexpr size_t kShard = 1;
constexpr size_t kWorker = 2;
constexpr size_t kOtherWorker = 3;
const Exit kKilled = Exit::BySignal(SIGKILL);
const Exit kFailed = Exit::WithStatus(1);
const Exit kStopped = Exit::WithStatus(128 + SIGTERM);

proto::Job WithRestarts(uint32_t max_restarts, uint32_t min_workers = 1) {
  proto::Job job = FakeRun::DefaultJob();
  job.mutable_faults()->set_max_restarts(max_restarts);
  job.mutable_cluster()->set_min_workers(min_workers);
  return job;
}

proto::Job WithWorkerCommand() {
  proto::Job job = FakeRun::DefaultJob();
  job.mutable_cluster()->add_worker_command("train");
  return job;
}

// ---- Restarting ----

TEST(Restarting, FollowsTheKindOfChildAndOfExit) {
  const struct {
    size_t child;
    Exit exit;
    int starts;
  } cases[] = {
      {kWorker, kKilled, 2},
      {kWorker, kFailed, 2},
      {kWorker, Exit::WithStatus(0), 2},
      {kWorker, Exit::WithStatus(75), 2},
      {kWorker, Exit::WithStatus(128 + SIGKILL), 2},
      {kWorker, kStopped, 1},
      {kWorker, Exit::WithStatus(128 + SIGINT), 1},
      {kWorker, Exit::BySignal(SIGTERM), 1},
      {kShard, kFailed, 2},
      {kShard, Exit::BySignal(SIGTERM), 2},
      {kCoordinator, Exit::BySignal(SIGSEGV), 2},
      {kCoordinator, Exit::WithStatus(75), 2},
  };
  for (const auto& [child, exit, starts] : cases) {
    FakeRun run;
    run.End(child, exit);
    run.Pass(100ms);
    EXPECT_EQ(run.starts(child), starts) << child << " " << exit.signal << " " << exit.status;
    EXPECT_EQ(run.exit_status(), -1);
  }
}

TEST(Restarting, AConvictedWorkerStaysDownAndOneThatGaveNaNDoesNot) {
  for (const bool exits_by_itself : {true, false}) {
    FakeRun run;
    run.Pass(1s);
    Convict(run.Dismiss(kWorker, "bad_gradient"));
    run.Dismiss(kOtherWorker, "bad_gradient").set_detail("its gradient was not finite");
    if (exits_by_itself) {
      for (const size_t child : {kWorker, kOtherWorker}) run.End(child, kFailed);
    }
    run.Pass(10s);
    EXPECT_EQ(run.starts(kWorker), 1);
    EXPECT_EQ(run.starts(kOtherWorker), 2);
    EXPECT_TRUE(run.Said("worker-0 is not restarted, since it failed an audit: 'w' differs"));
    EXPECT_EQ(run.Sent(kCoordinator, SIGTERM), 0);
  }
}

TEST(Restarting, AConvictionThatLeavesTooFewWorkersIsTheRunsCause) {
  FakeRun run(WithRestarts(3, /*min_workers=*/2));
  run.Pass(1s);
  Convict(run.Dismiss(kWorker, "bad_gradient"));
  run.End(kWorker, kFailed);
  run.Pass(1s);
  EXPECT_EQ(run.Sent(kCoordinator, SIGTERM), 1);
  for (const size_t child : {kShard, kCoordinator, kOtherWorker}) run.End(child, kStopped);
  EXPECT_EQ(run.exit_status(), 1);
  EXPECT_TRUE(run.Said("error: worker-0 is not restarted, since it failed an audit"));
}

TEST(Restarting, DelaysDoubleToALimitAndADecentLifeResetsThem) {
  RestartPolicy policy(2, 100);
  for (const Duration delay : {0ms, 100ms, 200ms, 400ms, 800ms, 1600ms, 3000ms, 3000ms}) {
    EXPECT_EQ(policy.OnFailure(0, 1s), delay);
  }
  EXPECT_EQ(policy.OnFailure(1, 1s), 0ms);
  EXPECT_EQ(policy.OnFailure(0, 10s), 0ms);
  EXPECT_EQ(policy.OnFailure(0, 1s), 100ms);
}

TEST(Restarting, OnlyANewHighestStepOrANewerCheckpointIsProgress) {
  RestartPolicy policy(1, 1);
  const auto restarts_after = [&](uint64_t step, uint64_t checkpoint) {
    proto::RunStatus status;
    status.set_step(step);
    status.set_checkpoint_step(checkpoint);
    policy.OnStatus(status);
    return policy.OnFailure(0, 1s).has_value();
  };
  EXPECT_TRUE(restarts_after(50, 0));
  EXPECT_FALSE(restarts_after(10, 0));
  EXPECT_FALSE(restarts_after(50, 0));
  EXPECT_TRUE(restarts_after(20, 20));
  EXPECT_FALSE(restarts_after(30, 20));
  EXPECT_TRUE(restarts_after(51, 20));
}

TEST(Restarting, AnAnswerToAnOlderQuestionDecidesNothing) {
  FakeRun run;
  run.answering = false;
  run.End(kWorker, kFailed);
  run.Answer(run.time - 1ms);
  run.Pass(1s);
  EXPECT_EQ(run.starts(kWorker), 1);
  run.Answer(run.time);
  run.Pass(100ms);
  EXPECT_EQ(run.starts(kWorker), 2);
}

TEST(Restarting, ALostCoordinatorIsLoggedOnceAndForgotten) {
  FakeRun run;
  run.End(kCoordinator, kKilled);
  ASSERT_EQ(run.events.size(), 1);
  EXPECT_EQ(run.events[0].event(), Event::SHARD_LOST);
  EXPECT_EQ(run.events[0].reason(), Event::DISCONNECTED);
  run.logged.reported_own_loss = true;
  run.End(kCoordinator, Exit::WithStatus(75));
  EXPECT_EQ(run.events.size(), 1);
  EXPECT_EQ(run.addresses_forgotten, 2);
}

TEST(Restarting, ThoseWhoObeyedAnEndingThatWasLostComeBack) {
  FakeRun run;
  run.status.set_ending(true);
  run.Pass(100ms);
  run.End(kWorker, kStopped);
  run.status.set_ending(false);
  run.End(kCoordinator, kKilled);
  EXPECT_EQ(run.starts(kWorker), 2);
}

// ---- Giving up ----

TEST(GivingUp, OnAShardSavesAndNamesItsLastError) {
  FakeRun run;
  run.logged.has_checkpoint = true;
  for (int i = 0; i < 3; ++i) {
    run.End(kShard, kFailed, "error: the disk is on fire");
    run.Pass(1s);
  }
  EXPECT_EQ(run.starts(kShard), 3);
  EXPECT_EQ(run.Sent(kCoordinator, SIGTERM), 1);
  for (const size_t child : {kWorker, kOtherWorker, kCoordinator}) run.End(child, kStopped);
  EXPECT_EQ(run.exit_status(), 1);
  EXPECT_TRUE(run.lines.back().starts_with("error: shard 1 failed 3 times"));
  EXPECT_TRUE(run.lines.back().ends_with("the disk is on fire"));
  EXPECT_TRUE(run.Said("consequence: worker-0 was stopped"));
  EXPECT_TRUE(run.Said("the same command resumes"));
  ASSERT_EQ(run.events.size(), 1);
  EXPECT_EQ("error: " + run.events[0].cause(), run.lines.back());
}

TEST(GivingUp, OnAWorkerStopsTheRunOnlyIfTooFewRemain) {
  const struct {
    uint32_t min_workers;
    bool outside_help;
    int stops;
  } cases[] = {{1, false, 0}, {2, false, 1}, {2, true, 0}};
  for (const auto& [min_workers, outside_help, stops] : cases) {
    FakeRun run(WithRestarts(1, min_workers));
    if (outside_help) run.status.add_members()->set_name("guest");
    for (int i = 0; i < 2; ++i) {
      run.End(kWorker, kFailed);
      run.Pass(1s);
    }
    EXPECT_EQ(run.starts(kWorker), 2);
    EXPECT_EQ(run.Sent(kCoordinator, SIGTERM), stops);
  }
}

TEST(GivingUp, WithoutRestartsLostWorkersAreLeftToTheCoordinator) {
  FakeRun run(WithRestarts(0));
  run.End(kWorker, kKilled);
  run.End(kOtherWorker, kFailed, "MemoryError");
  run.Pass(5s);
  EXPECT_EQ(run.Sent(kCoordinator, SIGTERM), 0);
  run.End(kShard, kFailed);
  run.logged.reported_failure = "no workers";
  run.End(kCoordinator, kFailed, "error: no workers");
  EXPECT_EQ(run.exit_status(), 1);
  EXPECT_EQ(run.lines.back(), "error: no workers; worker-1 exited with status 1: MemoryError");
  EXPECT_TRUE(run.events.empty());
}

TEST(GivingUp, WithoutRestartsALostCoordinatorFailsTheRun) {
  FakeRun run(WithRestarts(0));
  run.Pass(1s);
  run.End(kCoordinator, kKilled);
  EXPECT_EQ(run.Sent(kWorker, SIGTERM), 1);
  run.Pass(4s);
  EXPECT_EQ(run.exit_status(), 1);
  EXPECT_TRUE(run.lines.back().starts_with("error: shard 0 "));
  ASSERT_EQ(run.events.size(), 2);
  EXPECT_EQ(run.events[1].event(), Event::RUN_FAILED);
}

TEST(GivingUp, AChildThatCannotBeStartedUsesItsAllowance) {
  FakeRun run;
  run.start_failure = Status::Failed("too many processes");
  run.End(kCoordinator, kKilled);
  run.Pass(5s);
  EXPECT_EQ(run.exit_status(), 1);
  EXPECT_TRUE(run.lines.back().ends_with("too many processes"));
}

TEST(GivingUp, BadInputStopsTheRunAndWins) {
  for (const Exit coordinator : {kStopped, kFailed, kKilled}) {
    FakeRun run;
    run.End(kWorker, Exit::WithStatus(2), "error: job.toml:3: data.train: no such file");
    run.Pass(100ms);
    EXPECT_EQ(run.Sent(kCoordinator, SIGTERM), 1);
    run.End(kOtherWorker, kFailed, "error: cancelled");
    run.End(kCoordinator, coordinator);
    run.Pass(4s);
    EXPECT_EQ(run.exit_status(), 2);
    EXPECT_EQ(run.starts(kWorker) + run.starts(kOtherWorker) + run.starts(kCoordinator), 3);
    EXPECT_TRUE(run.Said("consequence: worker-1 exited with status 1: cancelled"));
    EXPECT_EQ(run.lines.back(), "error: worker-0: job.toml:3: data.train: no such file");
    EXPECT_FALSE(run.Said("resumes"));
  }
}

// ---- Killing ----

TEST(Killing, TheStuckGoAtOnceAndTheOthersAfterAGrace) {
  const std::pair<const char*, int> cases[] = {{"heartbeat", 1},    {"stalled", 1},
                                               {"unreachable", 1},  {"error", 0},
                                               {"disconnected", 0}, {"something new", 0}};
  for (const auto& [reason, at_once] : cases) {
    FakeRun run;
    run.Pass(1s);
    run.Dismiss(kWorker, reason);
    run.Pass(100ms);
    EXPECT_EQ(run.Sent(kWorker, SIGKILL), at_once) << reason;
    run.Pass(5s);
    EXPECT_EQ(run.Sent(kWorker, SIGKILL), 1) << reason;
    EXPECT_EQ(run.starts(kWorker), 2) << reason;
  }
}

TEST(Killing, FindsAWrappersWorkerThroughItsGroup) {
  FakeRun run;
  run.grandchildren[7] = run.pid(kWorker);
  run.Dismiss(kWorker, "stalled").set_pid(7);
  run.Pass(100ms);
  EXPECT_EQ(run.Sent(kWorker, SIGKILL), 1);
}

TEST(Killing, SparesAChildThatADismissalIsNotAbout) {
  FakeRun run;
  run.Dismiss(kShard, "heartbeat").set_host("elsewhere");
  run.Dismiss(kWorker, "heartbeat", /*age=*/5s);
  run.Pass(5s);
  EXPECT_EQ(run.Sent(kShard, SIGKILL) + run.Sent(kWorker, SIGKILL), 0);
}

TEST(Killing, SparesAChildThatCameBackEvenIfItLeavesLater) {
  FakeRun run;
  run.Dismiss(kWorker, "disconnected");
  run.Pass(1s);
  run.absent.clear();
  run.Pass(5s);
  run.absent.insert(kWorker);
  run.Pass(5s);
  EXPECT_EQ(run.Sent(kWorker, SIGKILL), 0);
}

TEST(Killing, EachWaitEndsAtItsOwnDeadline) {
  const struct {
    size_t child;
    Duration limit;
    void (*arrange)(FakeRun&);
  } cases[] = {
      {kCoordinator, 30s, [](FakeRun& run) { run.answering = false; }},
      {kCoordinator, 10s,
       [](FakeRun& run) {
         run.Answer(run.time);
         run.answering = false;
       }},
      {kShard, 30s, [](FakeRun& run) { run.absent = {kShard}; }},
      {kWorker, 60s, [](FakeRun& run) { run.absent = {kWorker}; }},
      {kWorker, 10s,
       [](FakeRun& run) {
         run.absent = {kWorker};
         run.Pause(kWorker);
       }},
  };
  for (const auto& [child, limit, arrange] : cases) {
    FakeRun run;
    arrange(run);
    run.Pass(limit - 200ms);
    EXPECT_EQ(run.Sent(child, SIGKILL), 0) << ToSeconds(limit);
    run.Pass(500ms);
    EXPECT_EQ(run.starts(child), 2) << ToSeconds(limit);
    ASSERT_EQ(run.events.size(), child == kCoordinator ? 1 : 0);
    if (child == kCoordinator) {
      EXPECT_EQ(run.events[0].reason(), Event::HEARTBEAT);
    }
  }
}

TEST(Killing, AWorkerInAContainerIsKnownByItsName) {
  FakeRun run;
  run.absent = {kWorker};
  run.status.add_members()->set_name("worker-0");
  run.Pass(70s);
  EXPECT_EQ(run.Sent(kWorker, SIGKILL), 0);
}

TEST(Killing, APauseOfEverythingBlamesNobody) {
  FakeRun run;
  run.absent = {kWorker};
  run.Pass(1s);
  run.Pause(kWorker);
  run.answering = false;
  run.Sleep(1h);
  run.Pass(1s);
  run.answering = true;
  run.Pass(1s);
  for (size_t child = 0; child < 4; ++child) EXPECT_EQ(run.Sent(child, SIGKILL), 0);
}

TEST(Killing, ADismissalCountsAfterAPauseOfTheSupervisorAlone) {
  FakeRun run;
  run.Pass(1s);
  run.Sleep(1h);
  run.Dismiss(kWorker, "stalled", /*age=*/30min);
  run.Pass(100ms);
  EXPECT_EQ(run.Sent(kWorker, SIGKILL), 1);
}

// ---- Ending ----

TEST(Ending, ShardZeroGivesTheStatusAndEarlyLeaversAreNotRestarted) {
  for (const int status : {0, 1, 2, 128 + SIGTERM}) {
    FakeRun run;
    run.Pass(1s);
    run.End(kWorker, Exit::WithStatus(status));
    run.status.set_ending(true);
    run.Pass(1s);
    for (const size_t child : {kShard, kCoordinator, kOtherWorker}) {
      run.End(child, Exit::WithStatus(status), status == 1 || status == 2 ? "error: why" : "");
    }
    EXPECT_EQ(run.exit_status(), status);
    EXPECT_EQ(run.starts(kWorker) + run.starts(kShard), 2);
    if (status == 1 || status == 2) {
      EXPECT_EQ(run.lines.back(), "error: why");
      EXPECT_EQ(run.events.size(), 1);
    } else {
      EXPECT_TRUE(run.lines.empty());
    }
  }
}

TEST(Ending, ASignalStopsTheRunAndGivesTheStatus) {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    FakeRun run;
    run.Pass(1s);
    run.Interrupt(signal);
    run.Interrupt(signal);  // An echo.
    run.End(kWorker, kKilled);
    run.Pass(1s);
    EXPECT_EQ(run.Sent(kCoordinator, SIGTERM), 1);
    for (const size_t child : {kShard, kOtherWorker, kCoordinator}) run.End(child, kStopped);
    EXPECT_EQ(run.exit_status(), 128 + signal);
    EXPECT_EQ(run.starts(kWorker), 1);
    EXPECT_FALSE(run.Said("warning"));
  }
}

TEST(Ending, AStopThatCannotSaveFails) {
  FakeRun run;
  run.Interrupt(SIGINT);
  run.End(kCoordinator, kFailed, "error: the disk is full");
  run.Pass(4s);
  EXPECT_EQ(run.exit_status(), 1);
  EXPECT_EQ(run.lines.back(), "error: the disk is full");
}

TEST(Ending, ASecondSignalOrTheDeadlineKillsEverything) {
  for (const bool second_signal : {true, false}) {
    FakeRun run;
    run.Interrupt(SIGINT);
    run.Pass(99s);
    run.Interrupt(SIGHUP);
    EXPECT_EQ(run.Sent(kCoordinator, SIGKILL), 0);
    if (second_signal) run.Interrupt(SIGTERM);
    run.Pass(second_signal ? 100ms : 1200ms);
    EXPECT_EQ(run.exit_status(), 128 + SIGINT);
    EXPECT_TRUE(run.Said("may not have been saved"));
  }
}

TEST(Ending, StragglersDoNotSpoilAFinishedRun) {
  FakeRun run;
  run.Pass(1s);
  run.End(kCoordinator, Exit::WithStatus(0));
  run.Pass(Supervisor::kShortWait - 100ms);
  EXPECT_EQ(run.Sent(kWorker, SIGKILL), 0);
  run.Pass(200ms);
  EXPECT_EQ(run.exit_status(), 0);
}

TEST(Ending, AWorkerCommandGetsLongerUnlessItIsFrozen) {
  FakeRun run(WithWorkerCommand());
  run.Pass(1s);
  run.Pause(kOtherWorker);
  run.End(kCoordinator, Exit::WithStatus(0));
  run.Pass(59s);
  EXPECT_EQ(run.Sent(kOtherWorker, SIGKILL), 1);
  EXPECT_EQ(run.Sent(kWorker, SIGKILL), 0);
  EXPECT_TRUE(run.Said("waiting up to 1m00s"));
  run.Pass(2s);
  EXPECT_EQ(run.exit_status(), 0);
}

TEST(Ending, AWorkerCommandThatFailsAfterwardsIsReported) {
  FakeRun run(WithWorkerCommand());
  for (const size_t child : {kShard, kCoordinator, kWorker}) run.End(child, Exit::WithStatus(0));
  run.End(kOtherWorker, kFailed, "OSError: cannot export");
  EXPECT_EQ(run.exit_status(), 0);
  EXPECT_EQ(run.lines.back(),
            "warning: the run finished, but worker-1 exited with status 1: OSError: cannot export");
}

}  // namespace
}  // namespace pawl::run
