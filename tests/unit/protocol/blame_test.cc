#include "ps/coordinator/blame.h"

#include <gmock/gmock.h>

#include "common/job/job.h"
#include "ps/coordinator/audits/dispute.h"

namespace pawl {
namespace {

using Ruling = Blame::SliceRuling;

class BlameTest : public testing::Test {
 protected:
  BlameTest() {
    proto::ModelSpec model;
    model.set_samples(1000);
    model.add_tensors()->set_name("w");
    plan = *Plan::Make(ParseJob("train.slices = 4", {"/job.toml"})->settings, model);
    task.set_kind(proto::Task::TRAIN);
  }

  const Member& Join(const std::string& name, const std::string& host, bool proven) {
    proto::Hello hello;
    hello.set_name(name);
    hello.set_host(host);
    const Member& worker = roster.Add(now, ++last_id, hello);
    blame.OnJoin(worker);
    if (proven) blame.OnSuccess(worker, task);
    return worker;
  }

  Ruling Die(const Member& worker) {
    const Assignment lost = {task, now += std::chrono::seconds(1)};
    const Ruling ruling = blame.OnLoss(now, *plan, worker, lost, proto::Event::ERROR);
    blame.OnRemoval(worker.id);
    roster.Dismiss(worker.id, {});
    return ruling;
  }

  const Timing timing{proto::FaultSettings()};
  Outbox outbox;
  Roster roster{outbox, timing, 1};
  TaskBoard board{timing, true};
  Blame blame{roster, board};
  std::shared_ptr<const Plan> plan;
  proto::Task task;
  Time now;
  Incarnation last_id = 0;
};

TEST_F(BlameTest, AHostWhoseWorkersAllFailIsNamedAndItsSliceIsNot) {
  const Member& healthy = Join("h", "good", true);
  for (const char* name : {"a", "b", "c", "d"}) {
    const Member& worker = Join(name, "bad", false);
    EXPECT_TRUE(name[0] == 'a' || blame.Rank(worker.id, task) > blame.Rank(healthy.id, task));
    EXPECT_EQ(Die(worker), Ruling::kInnocent);
  }
  const Incarnation next = Join("e", "bad", false).id;
  EXPECT_EQ(blame.OnTrial(), std::set{next});
  EXPECT_THAT(blame.OnSuccess(healthy, task),
              testing::ElementsAre(testing::HasSubstr("host bad has failed in 4")));
}

TEST_F(BlameTest, ASliceIsGuiltyOnceProvenWorkersOfTwoHostsHaveDiedOfIt) {
  const Member& elsewhere = Join("z", "two", true);
  Join("y", "three", true);
  for (const char* name : {"a", "b", "c"})
    EXPECT_EQ(Die(Join(name, "one", true)), Ruling::kInnocent);
  EXPECT_EQ(Die(elsewhere), Ruling::kGuilty);
}

TEST_F(BlameTest, AScriptThatFailsEverywhereEndsTheRunAtTheThirdDeath) {
  EXPECT_EQ(Die(Join("a", "one", false)), Ruling::kInnocent);
  EXPECT_EQ(Die(Join("b", "one", false)), Ruling::kInnocent);
  EXPECT_EQ(Die(Join("a", "one", false)), Ruling::kGuilty);
}

TEST_F(BlameTest, DeathsCountOnceIfTheyOverlapAndInWhateverOrderTheyAreJudged) {
  const auto judge = [&](const char* name, int handed, int died) {
    blame.OnLoss(Time() + FromSeconds(died), *plan, Join(name, "one", false),
                 {task, Time() + FromSeconds(handed)}, proto::Event::DISCONNECTED);
    return blame.Deaths(task);
  };
  EXPECT_EQ(judge("second", 3, 5), 1);
  EXPECT_EQ(judge("first", 1, 2), 2);
  EXPECT_EQ(judge("backup", 4, 6), 2);
}

TEST_F(BlameTest, AWorkerInItsFirstTaskIsWaitedFor) {
  board.AddWorker(Join("compiling", "one", false).id);
  board.Open(task, 1);
  board.Deal(now);
  for (const char* name : {"a", "b", "c", "d"})
    EXPECT_EQ(Die(Join(name, "one", false)), Ruling::kInnocent);
}

std::optional<Dispute::Finding::Kind> KindOf(const std::vector<std::vector<uint64_t>>& votes) {
  Dispute dispute(3);
  for (size_t worker = 0; worker < votes.size(); ++worker) {
    for (const uint64_t hash : votes[worker]) dispute.Add(worker, {7, hash});
  }
  const std::optional<Dispute::Finding> finding = dispute.Judge();
  if (!finding) return std::nullopt;
  EXPECT_EQ(finding->output, 1);
  return finding->kind;
}

TEST(Dispute, OnlyASteadyMajorityOutvotes) {
  using enum Dispute::Finding::Kind;
  EXPECT_EQ(KindOf({{1, 1}, {1, 1}, {2, 2}}), std::nullopt);
  EXPECT_EQ(KindOf({{1, 1, 1}, {1, 1, 1}, {2, 2, 2}}), kOutvoted);
  EXPECT_EQ(KindOf({{1, 1, 1}, {1, 1, 1}, {2, 3, 4}}), kOutvoted);
  EXPECT_EQ(KindOf({{1, 1, 1}, {1, 1, 1}, {2, 2, 1}}), kNotRepeatable);
  EXPECT_EQ(KindOf({{1, 1, 2}, {1, 1, 1}, {2, 2, 2}}), kNotRepeatable);
  EXPECT_EQ(KindOf({{1, 1}, {2, 2}}), kUndecided);
  EXPECT_EQ(KindOf({{1, 1}, {1, 1}, {2, 2}, {2, 2}}), kUndecided);
}

}  // namespace
}  // namespace pawl
