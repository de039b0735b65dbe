// The coordinator's parts, each alone.

#include <gtest/gtest.h>

#include "common/job/job.h"
#include "common/protocol/endings.h"
#include "ps/coordinator/blame.h"
#include "ps/coordinator/rounds/async_rounds.h"
#include "ps/coordinator/rounds/sync_rounds.h"
#include "ps/coordinator/run_end.h"

namespace pawl {
namespace {

class Parts : public testing::Test {
 protected:
  const Plan& PlanOf(const char* text) {
    proto::ModelSpec model;
    model.set_samples(1000);
    model.add_tensors()->set_name("w");
    return *(plan = *Plan::Make(ParseJob(text, {"/job.toml"})->settings, model));
  }

  const Timing timing{proto::FaultSettings()};
  std::shared_ptr<const Plan> plan;
  TaskBoard board{timing, true};
  Outbox outbox;
};

TEST_F(Parts, SyncRoundsDealSubtreesUntilAnAttemptFails) {
  SyncRounds rounds(board, PlanOf("train.slices = 8"), std::nullopt);
  board.AddWorker(1);
  EXPECT_EQ(rounds.Open(3, 0), 8);
  board.Deal({});
  const proto::Task first = board.TaskOf(1)->task;
  EXPECT_EQ(first.level(), 2);
  rounds.Open(3, 1);
  EXPECT_FALSE(board.Answer({}, 1, first.id(), true)->current());
  board.Deal({});
  EXPECT_EQ(board.TaskOf(1)->task.level(), 0);
  EXPECT_FALSE(rounds.delivered());
}

TEST_F(Parts, ASliceThatOnlyAnAbsentWorkerHoldsIsDealtAgain) {
  SyncRounds rounds(board, PlanOf("train.slices = 1"), std::nullopt);
  for (const Incarnation worker : {1, 2, 3}) board.AddWorker(worker);
  rounds.Open(0, 0);
  ASSERT_EQ(board.Deal({}), std::vector<Incarnation>{1});
  board.SetPresent(1, false);
  ASSERT_EQ(board.Deal({}), std::vector<Incarnation>{2});
  board.RemoveWorker(2);
  EXPECT_EQ(board.Deal({}), std::vector<Incarnation>{3});
}

TEST_F(Parts, TheFirstTaskOfASlowStarterIsBackedUpAtOnceAndNoLaterOne) {
  SyncRounds rounds(board, PlanOf("train.slices = 2"), std::nullopt);
  const auto finish = [&](Incarnation id) {
    board.Answer({}, id, board.TaskOf(id)->task.id(), true);
  };
  for (const Incarnation worker : {1, 2}) board.AddWorker(worker);
  board.ExpectSlowStart(2);
  for (const uint64_t step : {0, 1}) {
    rounds.Open(step, 0);
    ASSERT_EQ(board.Deal({}).size(), 2);
    finish(1);
    EXPECT_EQ(board.Deal({}).size(), step == 0 ? 1 : 0);
    if (step == 0) finish(1);
    finish(2);
    EXPECT_TRUE(board.complete());
  }
}

TEST_F(Parts, ASlowStarterIsNotBackedUpByTheWorkerThatItsSliceAvoids) {
  SyncRounds rounds(board, PlanOf("train.slices = 1"), std::nullopt);
  board.AddWorker(1);
  rounds.Open(0, 0);
  board.Deal({});
  board.Answer({}, 1, board.TaskOf(1)->task.id(), true);
  board.AddWorker(2);
  board.ExpectSlowStart(2);
  rounds.Open(0, 1);
  board.Avoid(0, 1);
  EXPECT_EQ(board.Deal({}), std::vector<Incarnation>{2});
}

TEST_F(Parts, AsyncRoundsGiveTurnsInTheOrderOfArrival) {
  AsyncRounds rounds(board, PlanOf("train = {mode = 'async', steps = 2}"), timing, {});
  board.AddWorker(1);
  board.AddWorker(2);
  rounds.Open(0, 0);
  board.Deal({});
  rounds.OnComputed(2);
  rounds.OnComputed(1);
  rounds.Advance({}, 0, 0);
  EXPECT_TRUE(board.TaskOf(1)->awaits_turn());
  EXPECT_TRUE(rounds.OnDone(board.TaskOf(2)->task));
  rounds.OnCommit({});
  EXPECT_TRUE(rounds.IsUnfinished(0));
  EXPECT_FALSE(rounds.IsUnfinished(1));
}

TEST_F(Parts, ASecondLossBeforeACheckpointSavesAndAWrongWorkerAlwaysRollsBack) {
  using enum Blame::Remedy;
  const Roster roster(outbox, timing, 1);
  Blame blame(roster, board);
  EXPECT_EQ(blame.ChooseRemedy({}, proto::Event::HEARTBEAT, false), kRedoStep);
  EXPECT_EQ(blame.ChooseRemedy({}, proto::Event::HEARTBEAT, true), kRollBack);
  EXPECT_EQ(blame.ChooseRemedy({}, proto::Event::HEARTBEAT, true), kRedoStepAndSave);
  EXPECT_EQ(blame.ChooseRemedy({}, proto::Event::BAD_GRADIENT, false), kRollBack);
  blame.OnCheckpoint();
  EXPECT_EQ(blame.ChooseRemedy({}, proto::Event::HEARTBEAT, true), kRollBack);
}

TEST_F(Parts, AFinishThatCannotBeRecordedIsAFailureAndAnEndingIsNeverReopened) {
  const Roster roster(outbox, timing, 1);
  const Saver saver(outbox, timing, nullptr, 1);
  RunEnd end(outbox, timing, roster, saver);
  end.Settle({}, FinishedEnding());
  EXPECT_FALSE(end.Advance({}));
  const Time late = Time() + 2 * timing.shard_timeout;
  end.Tick(late);
  EXPECT_TRUE(end.Advance(late));
  EXPECT_EQ(end.ending().kind(), proto::Ending::FAILED);
  EXPECT_EQ(end.stage(), RunEnd::Stage::kDone);
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(end.Stop(late, StoppedEnding(15)), "from state 5 to 1");
}

}  // namespace
}  // namespace pawl
