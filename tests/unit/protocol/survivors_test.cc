#include "ps/coordinator/failover/survivors.h"

#include <gmock/gmock.h>

#include "common/job/job.h"
#include "ps/coordinator/saving/run_store.h"
#include "tests/support/fake_disk.h"

namespace pawl {
namespace {

// A new coordinator of two shards with twins, whose checkpoint is at step 4.
class SurvivorsTest : public testing::Test {
 protected:
  SurvivorsTest() {
    proto::ModelSpec model;
    model.set_samples(1000);
    model.add_tensors()->set_name("w");
    const auto job = ParseJob("train.slices = 4\ncluster.shards = 2", {"/job.toml"});
    plan = *Plan::Make(job->settings, model);
  }

  // It is at a step that this generation committed, and has the sum for the next.
  proto::Holding& Hold(uint32_t shard, uint32_t replica, uint64_t step, uint64_t generation = 1) {
    proto::Hello hello;
    hello.set_shard(shard);
    hello.set_replica(replica);
    Member& member = roster.Add({}, 1 + 2 * shard + replica, hello);
    member.reachable = true;
    member.order_sequence = 1;
    proto::Holding& holding = *member.report.mutable_holding();
    holding.mutable_generation()->set_counter(generation);
    holding.set_step(step);
    holding.set_ready_attempt(0);
    proto::Standpoint& standpoint = *holding.mutable_standpoint();
    standpoint.mutable_state()->set_step(step);
    standpoint.mutable_commit()->set_step(step - 1);
    standpoint.set_plan_hash(HashOfPlan(*plan));
    HandOver(standpoint, holding.generation());
    return holding;
  }

  std::optional<uint64_t> Step(uint64_t rollbacks = 0) const {
    const auto start = Survivors(roster, *plan, saved, {HashOfPlan(*plan), rollbacks}).Find();
    return start ? std::optional(start->state.step) : std::nullopt;
  }

  bool MayLackWorkers() const {
    return Survivors(roster, *plan, saved, {HashOfPlan(*plan)}).MayLackWorkers();
  }

  const Timing timing{proto::FaultSettings()};
  Outbox outbox;
  Roster roster{outbox, timing, 2, 2};
  std::shared_ptr<const Plan> plan;
  TrainState saved = {.step = 4};
};

TEST_F(SurvivorsTest, AHolderThatLacksOnlyTheCommitComesAlong) {
  proto::Holding& behind = Hold(0, 1, 8);
  EXPECT_EQ(Step(), std::nullopt);
  Hold(1, 0, 9);
  EXPECT_EQ(Step(), 9);
  behind.set_ready_attempt(1);
  EXPECT_EQ(Step(), std::nullopt);
  behind.clear_ready_attempt();
  EXPECT_EQ(Step(), std::nullopt);
}

TEST_F(SurvivorsTest, AReplicaThatIsAheadOfTheTwinsTakesThemAlong) {
  proto::ModelSpec model = plan->model;
  model.set_replicated(true);
  model.add_tables()->set_name("e");
  model.mutable_tables(0)->set_dim(1);
  plan = *Plan::Make(plan->job, model);
  const proto::Holding& twin = Hold(0, 1, 8);
  Hold(1, 1, 8);
  Member& worker = roster.Add({}, 9, proto::Hello());
  worker.order_sequence = 1;
  const auto keep = [&](Moment moment) {
    proto::KeptReplica& kept = worker.kept.emplace();
    *kept.mutable_generation() = twin.generation();
    moment.Describe(*kept.mutable_moment());
    proto::Standpoint& standpoint = *kept.mutable_standpoint() = twin.standpoint();
    standpoint.mutable_state()->set_step(moment.step);
    standpoint.mutable_commit()->set_step(moment.step - 1);
    if (moment.evaluated) standpoint.mutable_state()->set_evaluated(true);
  };
  keep({8, /*evaluated=*/true});
  EXPECT_EQ(Step(), 8);
  keep({9});
  EXPECT_EQ(Step(), 9);
  keep({10});
  EXPECT_EQ(Step(), std::nullopt);
}

TEST_F(SurvivorsTest, TwinsThatSleptThroughARollbackDoNotCount) {
  Hold(0, 1, 9);
  Hold(1, 1, 9);
  EXPECT_EQ(Step(/*rollbacks=*/0), 9);
  EXPECT_EQ(Step(/*rollbacks=*/1), std::nullopt);
}

TEST(Rollbacks, OneIsOnTheDiskBeforeTheCheckpointIsLoaded) {
  FakeDisk disk;
  ASSERT_TRUE(disk.MakeFolder("/run").ok());
  ASSERT_TRUE(RunStore(disk.storage(), "/run").FindStart({}, {}, /*rollbacks=*/3).status.ok());
  EXPECT_EQ(RunStore(disk.storage(), "/run").FindStart({}).record.rollbacks(), 3);
}

TEST_F(SurvivorsTest, TheSameStepOfTwoGenerationsIsNotMixed) {
  const proto::Holding& first = Hold(0, 1, 9, /*generation=*/1);
  proto::Holding& second = Hold(1, 1, 9, /*generation=*/2);
  EXPECT_EQ(Step(), std::nullopt);
  // Unless the second only took it over.
  *second.mutable_standpoint() = first.standpoint();
  HandOver(*second.mutable_standpoint(), second.generation());
  EXPECT_EQ(Step(), 9);
}

TEST_F(SurvivorsTest, WorkersAreAwaitedWhileAllWhoHaveComeAreBehindTheCheckpoint) {
  EXPECT_TRUE(MayLackWorkers());
  for (uint32_t worker = 0; worker < plan->job.cluster().workers(); ++worker) {
    proto::Hello hello;
    hello.set_name(std::to_string(worker));
    roster.Add({}, 9 + worker, hello);
  }
  EXPECT_FALSE(MayLackWorkers());
  Hold(0, 1, saved.step - 1).mutable_standpoint()->set_workers(1);
  EXPECT_TRUE(MayLackWorkers());
  proto::Standpoint& latest = *Hold(1, 1, saved.step).mutable_standpoint();
  latest.set_workers(roster.workers() + 1);
  EXPECT_TRUE(MayLackWorkers());
  latest.set_workers(roster.workers());
  EXPECT_FALSE(MayLackWorkers());
}

TEST_F(SurvivorsTest, AWorkerOfAnEarlierGenerationStandsForNoneOfTheLatest) {
  Hold(0, 1, 9, /*generation=*/2).mutable_standpoint()->set_workers(1);
  proto::KeptReplica& kept = roster.Add({}, 9, proto::Hello()).kept.emplace();
  kept.mutable_generation()->set_counter(2);
  EXPECT_FALSE(MayLackWorkers());
  kept.mutable_generation()->set_counter(1);
  EXPECT_TRUE(MayLackWorkers());
}

TEST_F(SurvivorsTest, ALaterCheckpointComesFirst) {
  Hold(0, 1, 9);
  Hold(1, 1, 9);
  saved.step = 10;
  EXPECT_EQ(Step(), std::nullopt);
}

TEST_F(SurvivorsTest, APlanIsTheSameOnAnotherHostAndNotWithAnotherRate) {
  Plan other = *plan;
  other.job.mutable_run()->set_dir("/elsewhere");
  other.job.mutable_data()->add_train("/mnt/day-1.csv");
  other.job.mutable_cluster()->set_table_memory(1 << 20);
  EXPECT_EQ(HashOfPlan(other), HashOfPlan(*plan));
  other.job.mutable_optimizer()->set_lr(0.123);
  EXPECT_NE(HashOfPlan(other), HashOfPlan(*plan));
}

}  // namespace
}  // namespace pawl
