#include <gtest/gtest.h>

#include <csignal>

#include "common/protocol/endings.h"
#include "tests/unit/run/fake_run.h"

namespace pawl::run {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

// A part that has heard from the coordinator.
struct FakePart : FakeRun {
  explicit FakePart(const ChildList& child_list, bool own_command = false)
      : FakeRun(JobWith(own_command), child_list) {
    Pass(1s);
  }

  void Announce(proto::Ending outcome, bool settled = true) {
    outcome.set_shards_released(settled);
    status.set_ending(true);
    *status.mutable_outcome() = std::move(outcome);
    Pass(200ms);
  }

  static proto::Job JobWith(bool own_command) {
    proto::Job job = DefaultJob();
    if (own_command) job.mutable_cluster()->add_worker_command("train");
    return job;
  }
};

ChildList SomeWorkers(size_t count) { return ChildList::Workers(count, "7", "abc"); }

TEST(Following, TellsOfADeathUntilTheCoordinatorHasTakenNote) {
  FakePart part(SomeWorkers(2));
  const int64_t pid = part.pid(1);
  const Time before = part.time - 1ms;
  part.End(1, Exit::BySignal(SIGKILL));
  ASSERT_EQ(part.manager->Deaths().size(), 1U);
  const proto::RunStatus::Process dead = part.manager->Deaths()[0];
  EXPECT_EQ(dead.name(), "worker-7.1-abc");
  EXPECT_EQ(dead.pid(), pid);
  EXPECT_EQ(dead.host(), "here");

  part.Answer(before);
  *part.status.add_members() = dead;
  part.Pass(1s);
  EXPECT_EQ(part.manager->Deaths().size(), 1U);
  part.status.clear_members();
  part.Pass(100ms);
  EXPECT_TRUE(part.manager->Deaths().empty());
}

TEST(Following, FailsOnceItsLastWorkerIsConvicted) {
  FakePart part(SomeWorkers(1));
  Convict(part.Dismiss(0, "bad_gradient"));
  part.End(0, Exit::WithStatus(1));
  part.Pass(1s);
  EXPECT_EQ(part.starts(0), 1);
  EXPECT_EQ(part.exit_status(), 1);
  EXPECT_TRUE(part.Said("error: worker-7.0-abc is not restarted, since it failed an audit"));
}

TEST(Following, DoesNotTellOfADeathForEver) {
  FakePart part(ChildList::OneShard(1));
  part.End(0, Exit::BySignal(SIGKILL));
  ASSERT_EQ(part.manager->Deaths().size(), 1U);
  EXPECT_EQ(part.manager->Deaths()[0].shard(), 1U);
  *part.status.add_members() = part.manager->Deaths()[0];
  part.Pass(20s);
  EXPECT_TRUE(part.manager->Deaths().empty());
}

TEST(Following, RestartsWhatFailsWhileTheRunGoesOn) {
  for (const Exit exit : {Exit::BySignal(SIGKILL), Exit::WithStatus(1), Exit::WithStatus(75)}) {
    for (const ChildList& child_list : {ChildList::OneShard(1), SomeWorkers(1)}) {
      FakePart part(child_list);
      part.End(0, exit);
      part.Pass(1s);
      EXPECT_EQ(part.starts(0), 2);
      EXPECT_TRUE(part.events.empty());
    }
  }
}

TEST(Following, FailsOnlyWhenNoWorkerHasRestartsLeft) {
  FakePart part(SomeWorkers(2));
  for (const size_t worker : {0, 1}) {
    EXPECT_EQ(part.exit_status(), -1);
    for (int life = 0; life < 3; ++life) {
      part.End(worker, Exit::WithStatus(1), "error: no data");
      part.Pass(1s);
    }
  }
  EXPECT_EQ(part.exit_status(), 1);
  EXPECT_TRUE(part.lines.back().starts_with("error: worker-7.1-abc failed 3 times"));
  EXPECT_TRUE(part.lines.back().ends_with("no data"));
}

TEST(Following, BadInputEndsThePart) {
  FakePart part(SomeWorkers(2));
  part.End(0, Exit::WithStatus(2), "error: a bad file");
  EXPECT_EQ(part.Sent(1, SIGTERM), 1);
  part.Pass(4s);
  EXPECT_EQ(part.exit_status(), 2);
  EXPECT_EQ(part.lines.back(), "error: worker-7.0-abc: a bad file");
}

TEST(Following, AnExitThatTheCoordinatorDoesNotContradictIsTheEndOfTheRun) {
  for (const int status : {0, 1, 128 + SIGINT}) {
    FakePart part(SomeWorkers(2), /*own_command=*/true);
    part.answering = false;
    for (const size_t worker : {0, 1}) part.End(worker, Exit::WithStatus(status));
    part.Pass(11s);
    EXPECT_EQ(part.exit_status(), status);
    EXPECT_EQ(part.starts(0), 1);
    EXPECT_EQ(part.Said("only shard 0 can confirm"), status == 0);
  }
}

TEST(Following, AnEarlySuccessIsAFailureIfTheCoordinatorOrTheFolderSaysSo) {
  for (const bool answering : {true, false}) {
    FakePart part(SomeWorkers(1), /*own_command=*/true);
    part.answering = answering;
    if (!answering) part.location.run_id = "visible";
    part.End(0, Exit::WithStatus(0));
    part.Pass(4s);
    EXPECT_EQ(part.starts(0), 2);
  }
}

TEST(Following, AStoppedRunIsStoppedHoweverAWorkerCommandExits) {
  for (const int status : {0, 1}) {
    for (const char* run_id : {"", "visible"}) {
      FakePart part(SomeWorkers(1), /*own_command=*/true);
      part.location.run_id = run_id;
      part.End(0, Exit::WithStatus(status));
      part.Announce(StoppedEnding(SIGINT));
      EXPECT_EQ(part.exit_status(), 128 + SIGINT);
      EXPECT_EQ(part.starts(0), 1);
    }
  }
}

TEST(Following, AStopWhoseSaveFailsIsAFailure) {
  FakePart part(SomeWorkers(1), /*own_command=*/true);
  part.Announce(StoppedEnding(SIGTERM), /*settled=*/false);
  part.End(0, Exit::WithStatus(1), "error: the disk is full");
  part.Announce(FailedEnding(Status::Failed("")));
  EXPECT_EQ(part.exit_status(), 1);
  EXPECT_TRUE(part.lines.back().ends_with("the disk is full"));
}

TEST(Following, APartWhoseChildHasNotJoinedEndsAsTheRunDid) {
  const std::pair<proto::Ending, int> cases[] = {{FinishedEnding(), 0},
                                                 {StoppedEnding(SIGTERM), 128 + SIGTERM},
                                                 {FailedEnding(Status::Failed("")), 1},
                                                 {FailedEnding(Status::BadInput("")), 2}};
  for (const auto& [outcome, exit_status] : cases) {
    for (const ChildList& child_list : {ChildList::OneShard(1), SomeWorkers(1)}) {
      FakeRun part(FakeRun::DefaultJob(), child_list);
      part.absent.insert(0);
      part.status.set_ending(true);
      *part.status.mutable_outcome() = outcome;
      part.Pass(1s);
      part.answering = false;
      part.Pass(15s);
      EXPECT_EQ(part.exit_status(), exit_status);
    }
  }
}

TEST(Following, AWorkerThatMissedTheFinishIsEnded) {
  for (const bool sees_folder : {true, false}) {
    FakePart part(SomeWorkers(1));
    if (!sees_folder) part.Announce(FinishedEnding(), /*settled=*/false);
    part.location.finished = sees_folder;
    part.Pass(5s);
    EXPECT_EQ(part.Sent(0, SIGKILL), 0) << "it may be pulling the final weights";
    part.answering = false;
    part.Pass(14s);
    EXPECT_EQ(part.exit_status(), 0);
  }
}

TEST(Following, AWorkerCommandGetsTimeToExport) {
  FakePart part(SomeWorkers(2), /*own_command=*/true);
  part.answering = false;
  part.location.finished = true;
  part.End(0, Exit::WithStatus(0));
  part.Pass(50s);
  EXPECT_EQ(part.Sent(1, SIGTERM) + part.Sent(1, SIGKILL), 0);
  part.End(1, Exit::WithStatus(1), "OSError: disk full");
  EXPECT_EQ(part.exit_status(), 0);
  EXPECT_TRUE(part.Said("disk full"));
}

TEST(Following, OutlastsAnAbsentCoordinatorUntilItIsTimeToGiveUp) {
  FakePart part(ChildList::OneShard(1));
  part.location.coordinator.emplace().set_address("tcp://first:7000");
  part.answering = false;
  part.Pause(0);
  part.Pass(99s);
  EXPECT_EQ(part.starts(0), 2) << "the frozen one is replaced, though nobody has evicted it";
  EXPECT_EQ(part.exit_status(), -1);
  part.Pass(5s);
  EXPECT_EQ(part.exit_status(), 1);
  EXPECT_TRUE(part.lines.back().starts_with("error: the coordinator (shard 0) at tcp://first:7"));
}

TEST(Following, KillsItsOwnEvictedWorkerAndNotAnotherContainersWithTheSamePid) {
  FakePart part(SomeWorkers(1));
  proto::RunStatus::Process twin = part.Dismiss(0, "stalled");
  twin.set_name("worker-7.0-def");
  *part.status.mutable_dismissed(0) = twin;
  part.absent.clear();
  part.Pass(1s);
  EXPECT_EQ(part.starts(0), 1);

  *part.status.add_members() = twin;
  part.Dismiss(0, "stalled");
  part.Pass(1s);
  EXPECT_EQ(part.starts(0), 2);
}

TEST(Following, PassesASignalOnAndReportsASaveThatFailed) {
  for (const int status : {128 + SIGTERM, 1}) {
    FakePart part(ChildList::OneShard(1));
    part.Interrupt(SIGINT);
    part.Pass(20s);
    EXPECT_EQ(part.Sent(0, SIGTERM), 1);
    part.End(0, Exit::WithStatus(status));
    EXPECT_EQ(part.exit_status(), status == 1 ? 1 : 128 + SIGINT);
  }
}

TEST(Following, OneWorkerMayLeaveAlone) {
  FakePart part(SomeWorkers(2));
  part.End(0, Exit::WithStatus(128 + SIGTERM));
  part.Pass(20s);
  EXPECT_EQ(part.Sent(1, SIGTERM), 0);
  part.End(1, Exit::BySignal(SIGTERM));
  EXPECT_EQ(part.exit_status(), 128 + SIGTERM);
}

TEST(Leading, ShardZeroIsTriedAgainIfItsAddressDidNotAnswer) {
  FakePart part(ChildList::OneShard(0));
  part.logged.reported_own_loss = true;
  part.End(0, Exit::WithStatus(1));
  part.Pass(1s);
  EXPECT_EQ(part.starts(0), 2);
  part.End(0, Exit::WithStatus(1), "error: it diverged");
  EXPECT_EQ(part.exit_status(), 1);
}

}  // namespace
}  // namespace pawl::run
