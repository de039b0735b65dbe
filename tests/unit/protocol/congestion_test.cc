// Tasks that share a congested link, and must not be given out twice.

#include <gtest/gtest.h>

#include "ps/coordinator/rounds/task_board.h"

namespace pawl {
namespace {

// Four workers, each with a slice from the start, of which the first is done after 5 s.
class CongestionTest : public testing::Test {
 protected:
  CongestionTest() {
    for (Incarnation worker = 1; worker <= 4; ++worker) board_.AddWorker(worker);
    proto::Task round;
    round.set_kind(proto::Task::TRAIN);
    board_.Open(round, 4);
    board_.Deal(After(0));
    Finish(5, 1);
  }

  static Time After(double seconds) { return Time() + FromSeconds(seconds); }

  void Finish(double seconds, Incarnation worker) {
    board_.Answer(After(seconds), worker, board_.TaskOf(worker)->task.id(), /*done=*/true);
  }

  size_t BackupsAt(double seconds) {
    board_.OfferBackups(After(seconds));
    return board_.Deal(After(seconds)).size();
  }

  const Timing timing_{proto::FaultSettings()};
  TaskBoard board_{timing_, /*backup_tasks=*/true};
};

TEST_F(CongestionTest, OneLuckyTaskDoesNotMakeLongTransfersLate) {
  for (Incarnation worker = 2; worker <= 4; ++worker) {
    proto::WorkerReport report;
    report.set_waiting_task(board_.TaskOf(worker)->task.id());
    board_.OnReport(After(20), worker, report);
  }
  EXPECT_EQ(BackupsAt(20), 0U);
  Finish(21, 2);
  EXPECT_EQ(BackupsAt(70), 2U);
}

TEST_F(CongestionTest, ASlowUploadGetsNoCreditForTheGradientOfItsBackup) {
  for (Incarnation worker = 2; worker <= 4; ++worker) {
    proto::WorkerReport report;
    report.mutable_pushing()->set_task(board_.TaskOf(worker)->task.id());
    board_.OnReport(After(1), worker, report);
  }
  EXPECT_EQ(BackupsAt(70), 1U);
  EXPECT_EQ(board_.TakePushed(After(71)).size(), 2U);
}

TEST_F(CongestionTest, AReportDuringThePushDoesNotHalveATasksTime) {
  for (Incarnation worker = 2; worker <= 3; ++worker) {
    proto::WorkerReport report;
    report.set_advancing_task(board_.TaskOf(worker)->task.id());
    report.set_slices_computed(1);
    board_.OnReport(After(5), worker, report);
    Finish(6, worker);
  }
  EXPECT_EQ(BackupsAt(17), 0U);
  EXPECT_EQ(BackupsAt(19), 1U);
}

TEST_F(CongestionTest, SilentWorkersAreStillBackedUp) { EXPECT_EQ(BackupsAt(20), 1U); }

TEST_F(CongestionTest, AWorkerThatIsBackFromAResetKeepsItsSlice) {
  board_.SetPresent(2, false);
  board_.SetPresent(2, true);
  EXPECT_EQ(BackupsAt(6), 0U);
}

}  // namespace
}  // namespace pawl
