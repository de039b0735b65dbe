// When the roster takes a member for dead, on the coordinator's host and beyond it.

#include "ps/coordinator/members/roster.h"

#include <gtest/gtest.h>

namespace pawl {
namespace {

// With the default timeouts.
class RosterTest : public testing::Test {
 protected:
  RosterTest() {
    proto::Hello hello;
    hello.set_name("worker");
    hello.set_pid(7);
    hello.set_host("there");
    worker_ = &roster_.Add(At(0), 1, hello);
  }

  static Time At(double seconds) { return Time() + FromSeconds(seconds); }

  // The reason for which it is dismissed by then, if any.
  std::optional<proto::Event::Reason> ReasonAt(double seconds) {
    const std::vector<Verdict> verdicts = roster_.Check(At(seconds));
    return verdicts.empty() ? std::nullopt : std::optional(verdicts[0].reason);
  }

  void Hear(double seconds, Peer::Kind kind = Peer::Kind::kCaller) {
    roster_.OnContact(At(seconds), *worker_, {.peer = {kind, 1}, .remote = remote_});
  }
  bool Close(double seconds, Peer::Kind kind = Peer::Kind::kCaller) {
    return roster_.OnContact(At(seconds), *worker_,
                             {.kind = Incoming::Kind::kGone, .peer = {kind, 1}, .remote = remote_});
  }

  void SayDead(double seconds, int64_t pid) {
    proto::StatusRequest request;
    *request.add_dead() = DescribeMember(*worker_);
    request.mutable_dead(0)->set_pid(pid);
    roster_.OnDeaths(At(seconds), request);
  }

  Outbox outbox_;
  const Timing timing_{proto::FaultSettings()};
  Roster roster_{outbox_, timing_, 1};
  Member* worker_;
  bool remote_ = true;
};

TEST_F(RosterTest, AClosedConnectionProvesADeathOnThisHost) {
  remote_ = false;
  Close(0);
  EXPECT_TRUE(roster_.any_disconnected());
  EXPECT_EQ(ReasonAt(0.5), std::nullopt);
  EXPECT_EQ(ReasonAt(0.7), proto::Event::DISCONNECTED);
}

TEST_F(RosterTest, AShardIsSilentLongBeforeItIsDismissed) {
  proto::Hello hello;
  hello.set_name("shard");
  hello.set_shard(0);
  roster_.Add(At(0), 2, hello);
  EXPECT_FALSE(roster_.IsAnyShardSilent(At(0.5)));
  EXPECT_TRUE(roster_.IsAnyShardSilent(At(0.7)));

  proto::Probe echo;
  echo.set_shard_incarnation(2);
  roster_.OnEcho(At(0.8), 0, echo);
  EXPECT_FALSE(roster_.IsAnyShardSilent(At(0.9)));
}

TEST_F(RosterTest, AComplaintAboutAShardDoesNotPassToItsTwin) {
  Roster roster(outbox_, timing_, 2, 2);
  Member& worker = roster.Add(At(0), 1, {});
  proto::Report report;
  report.mutable_worker()->set_silent_shard(1);
  roster.OnReport(At(1), worker, report);
  roster.SwapTwins(0);
  roster.OnReport(At(2), worker, report);
  EXPECT_EQ(worker.silent_since, At(1));
  roster.SwapTwins(1);
  roster.OnReport(At(3), worker, report);
  EXPECT_EQ(worker.silent_since, At(3));
}

TEST_F(RosterTest, ElsewhereItHoldsNothingUpAndHasTheTimeoutToReturn) {
  Close(0);
  EXPECT_FALSE(roster_.any_disconnected());
  EXPECT_EQ(ReasonAt(14.9), std::nullopt);
  EXPECT_EQ(ReasonAt(15.1), proto::Event::DISCONNECTED);
}

TEST_F(RosterTest, ElsewhereAMemberIsPresentWhileOneConnectionIsOpen) {
  Hear(0, Peer::Kind::kHeartbeat);
  EXPECT_FALSE(Close(1));
  EXPECT_TRUE(Close(1, Peer::Kind::kHeartbeat));
}

TEST_F(RosterTest, ASuddenSilenceIsNamedOnceAndAGapOnALossyLinkIsNot) {
  EXPECT_TRUE(roster_.TakeQuiet(At(1)).empty());
  EXPECT_EQ(roster_.TakeQuiet(At(1.5)).size(), 1U);
  EXPECT_TRUE(roster_.TakeQuiet(At(2)).empty());
  EXPECT_TRUE(roster_.OnContact(At(3), *worker_, {.peer = Peer::Caller(1), .remote = true}));
  EXPECT_TRUE(roster_.TakeQuiet(At(8)).empty());
}

TEST_F(RosterTest, ASupervisorsWordCountsOnceTheConnectionHasClosed) {
  SayDead(0, 7);
  EXPECT_EQ(ReasonAt(0.1), std::nullopt);
  Close(0.1);
  EXPECT_EQ(ReasonAt(0.1), proto::Event::DISCONNECTED);
}

TEST_F(RosterTest, WordOfAnotherProcessOrOfOneThatLivesOnChangesNothing) {
  SayDead(0, 7);
  Hear(1);
  SayDead(1, 8);
  Close(1);
  EXPECT_EQ(ReasonAt(2), std::nullopt);
}

TEST_F(RosterTest, AMemberThatKeepsReturningCannotPutOffADeadlineForEver) {
  for (int second = 1; second <= 21; ++second) {
    Hear(second);
    EXPECT_EQ(roster_.IsOverdue(At(second), *worker_, At(0)), second > 20) << second;
  }
}

TEST_F(RosterTest, ATasksClockMovesByOneOutageAtMost) {
  Hear(0);
  EXPECT_EQ(roster_.AfterOutage(*worker_, At(1)), At(1));
  Hear(9);
  EXPECT_EQ(roster_.AfterOutage(*worker_, At(1)), At(9));
  EXPECT_EQ(roster_.AfterOutage(*worker_, At(10)), At(10));
  Hear(18);
  EXPECT_EQ(roster_.AfterOutage(*worker_, At(1)), At(16));
}

}  // namespace
}  // namespace pawl
