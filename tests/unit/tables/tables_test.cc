#include "ps/tables/tables.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <set>

#include "common/job/job.h"
#include "ps/checkpoint/format/catalog.h"
#include "ps/checkpoint/format/manifest.h"
#include "ps/checkpoint/format/verify.h"
#include "ps/checkpoint/tensors/table_weights.h"
#include "tests/support/fake_disk.h"

namespace pawl {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<int64_t> Range(int64_t first, size_t count) {
  std::vector<int64_t> ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

// All shards of a model that is one table, on a fake disk.
class TableRun {
 public:
  explicit TableRun(const std::string& job, uint32_t dim = 2, double init_scale = 0) {
    model_.set_samples(1);
    proto::TableSpec& table = *model_.add_tables();
    table.set_name("e");
    table.set_dim(dim);
    table.set_init_scale(init_scale);
    EXPECT_TRUE(Start(job, std::nullopt).ok());
  }

  Status Start(const std::string& job, const std::optional<Checkpoint>& from) {
    plan_ = *Plan::Make(ParseJob("optimizer.lr = 1\n" + job, {"j"})->settings, model_);
    step_ = from ? from->manifest.step() : 0;
    shards_.clear();
    for (uint32_t shard = 0; shard < plan_->layout.shards(); ++shard) {
      TransferProgress progress;
      PAWL_ASSIGN_OR_RETURN(
          shards_.emplace_back(),
          Tables::Load(disk.storage(), from ? std::optional(from->path) : std::nullopt, plan_,
                       shard, progress));
      shards_.back()->UseThreads(team_);
    }
    return {};
  }

  // Each id, ascending, is used once and has a gradient of ones.
  void Step(const std::vector<int64_t>& ids) {
    proto::Commit commit;
    commit.set_step(step_);
    commit.set_lr(1);
    commit.add_clip(1);
    for (uint32_t shard = 0; shard < shards_.size(); ++shard) {
      std::vector<float> rows;
      const size_t width = kPushedRowHeader + model_.tables(0).dim();
      for (const int64_t id : ids) {
        if (ShardOfRow(id, shards_.size()) != shard) continue;
        rows.resize(rows.size() + width, 1);
        StoreNumber(id, &rows[rows.size() - width]);
        StoreNumber(uint32_t{1}, &rows[rows.size() - width + 2]);
      }
      proto::Push push;
      push.add_table_rows(rows.size() / width);
      const Buffer payload = rows.empty() ? Buffer() : Buffer::CopyOf(rows);
      ASSERT_TRUE(RowSum::Fits(*plan_, shard, push, payload));
      RowSum sum(*plan_, 1);
      sum.Add(push, payload);
      shards_[shard]->Apply(sum, commit);
      shards_[shard]->Expire(commit);
    }
    ++step_;
  }

  std::vector<float> Row(int64_t id, bool training = false) const {
    proto::Lookup lookup;
    lookup.set_training(training);
    lookup.add_parts()->add_tables(0);
    lookup.mutable_parts(0)->set_ids(1);
    std::vector<float> row(plan_->model.tables(0).dim());
    shards_[ShardOfRow(id, shards_.size())]->Answer(lookup, {&id, 1}, row);
    return row;
  }

  // `meanwhile` comes between the snapshot and the write.
  Checkpoint Save(const std::function<void()>& meanwhile = [] {}) {
    proto::ShardOrder::Save order;
    order.set_published_id(saves_);
    order.set_id(++saves_);
    order.set_step(step_);
    std::vector<RowSnapshot> snapshots;
    snapshots.reserve(shards_.size());
    for (const auto& shard : shards_) snapshots.push_back(shard->Snapshot(order));
    meanwhile();
    Catalog catalog(disk, "/run");
    const Path folder = *catalog.BeginSave("tag");
    std::vector<proto::SavedShard> saved;
    for (uint32_t shard = 0; shard < shards_.size(); ++shard) {
      TransferProgress progress;
      saved.push_back(*SaveShard(disk.storage(), folder, *plan_, shard, {}, progress));
      *saved.back().mutable_rows() =
          *SaveRows(disk.storage(), folder, *plan_, shard, snapshots[shard], progress);
      shards_[shard]->OnWritten(saved.back().rows());
    }
    const proto::Manifest manifest = *MakeManifest(*plan_, {order.step()}, saved);
    const Path path = *catalog.Publish(folder, manifest);
    EXPECT_TRUE(catalog.Prune(plan_->job.checkpoint().keep()).ok());
    EXPECT_EQ(VerifyCheckpoint(disk.storage(), path).status().message(), "");
    return {path, manifest};
  }

  FakeDisk disk;

 private:
  ThreadTeam team_{3};
  proto::ModelSpec model_;
  std::shared_ptr<const Plan> plan_;
  std::vector<std::shared_ptr<Tables>> shards_;
  uint64_t step_ = 0;
  uint64_t saves_ = 0;
};

TEST(TablesTest, AnyIdHasARowOfItsOwn) {
  TableRun run("cluster.shards = 3");
  run.Step({INT64_MIN, -1, 0, int64_t{1} << 32, INT64_MAX});
  run.Step({INT64_MIN, 0});
  ASSERT_TRUE(run.Start("", run.Save()).ok());
  for (const int64_t id : {INT64_MIN, int64_t{0}}) EXPECT_THAT(run.Row(id), Each(-2));
  for (const int64_t id : {int64_t{-1}, int64_t{1} << 32, INT64_MAX})
    EXPECT_THAT(run.Row(id), Each(-1));
  EXPECT_THAT(run.Row(1), Each(0));
}

TEST(TablesTest, AnInitialRowDependsOnTheSeedAndTheIdAlone) {
  TableRun run("", 2, 0.5);
  const std::vector<float> initial = run.Row(7, true);
  EXPECT_THAT(initial, Each(testing::AllOf(testing::Ne(0), testing::FloatNear(0, 0.5))));
  EXPECT_EQ(TableRun("cluster.shards = 4", 2, 0.5).Row(7, true), initial);
  EXPECT_NE(TableRun("run.seed = 1", 2, 0.5).Row(7, true), initial);
  EXPECT_NE(run.Row(8, true), initial);
  EXPECT_THAT(run.Row(7), Each(0)) << "a lookup must not insert";
  run.Step({7});
  EXPECT_THAT(run.Row(7), ElementsAre(initial[0] - 1, initial[1] - 1));
}

TEST(TablesTest, CountsAndAgesSurviveAChangeOfShards) {
  const std::string job = "model = {min_count = 3, expire_after_steps = 2}\n";
  TableRun run(job);
  run.Step({1, 2});
  run.Step({1, 2});
  EXPECT_THAT(run.Row(1), Each(0));
  ASSERT_TRUE(run.Start(job + "cluster.shards = 3", run.Save()).ok());
  run.Step({1});
  EXPECT_THAT(run.Row(1), Each(-1));
  run.Step({});
  EXPECT_THAT(run.Row(1), Each(-1));
  run.Step({2});
  EXPECT_THAT(run.Row(1), Each(0)) << "the row has expired";
  EXPECT_THAT(run.Row(2), Each(0)) << "so has the count";
}

TEST(TablesTest, AnExpiredRowDoesNotReturnFromALowerLayer) {
  TableRun run("model.expire_after_steps = 2");
  run.Step(Range(0, 10));
  run.Step(Range(1, 9));
  run.Save();
  run.Step({1});
  const Checkpoint saved = run.Save();
  ASSERT_EQ(saved.manifest.shards(0).rows().layers_size(), 2);
  ASSERT_TRUE(run.Start("", saved).ok());
  EXPECT_THAT(run.Row(0), Each(0));
  EXPECT_THAT(run.Row(1), Each(-3));
  EXPECT_THAT(run.Row(2), Each(-2));
}

TEST(TablesTest, ASaveHoldsItsStepWhileRowsChangeExpireAndAreReplaced) {
  TableRun run("model.expire_after_steps = 1", 5000);
  run.Step(Range(0, 60));  // Two blocks.
  const Checkpoint saved = run.Save([&] {
    run.Step(Range(30, 60));
    run.Step(Range(100, 60));
  });
  ASSERT_TRUE(run.Start("", saved).ok());
  for (const int64_t id : {0, 29, 30, 59}) EXPECT_EQ(run.Row(id).back(), -1);
  for (const int64_t id : {60, 100}) EXPECT_EQ(run.Row(id).back(), 0);
}

TEST(TablesTest, MostSavesAreSmallAndTheKeptOnesNeverShareOneFile) {
  for (const size_t keep : {1, 2, 3, 5}) {
    TableRun run(fmt::format("checkpoint.keep = {}", keep));
    run.Step(Range(0, 400));
    const uint64_t full = WrittenBytes(run.Save().manifest);
    std::vector<uint64_t> first_layers;
    int small = 0;
    for (int64_t save = 0; save < 30; ++save) {
      run.Step({save});
      const proto::Manifest manifest = run.Save().manifest;
      const Layers& layers = manifest.shards(0).rows().layers();
      small += WrittenBytes(manifest) < full / 20 ? 1 : 0;
      EXPECT_LE(layers.size(), 8);
      first_layers.push_back(layers[0].step());
      if (keep == 1 || first_layers.size() < keep) continue;
      EXPECT_GT(std::set(first_layers.end() - keep, first_layers.end()).size(), 1) << keep;
    }
    EXPECT_GE(small, 24) << keep;
  }
}

TEST(TablesTest, DamageToALowerLayerIsNamedByVerifyAndByLoading) {
  TableRun run("");
  run.Step(Range(0, 100));
  run.Save();
  run.Step({0});
  const Checkpoint saved = run.Save();
  ASSERT_TRUE(run.disk.FlipByte(saved.path / "shard-0-rows-1" / FakeDisk::kTableName, 500).ok());
  for (const Status& status :
       {VerifyCheckpoint(run.disk.storage(), saved.path).status(), run.Start("", saved)}) {
    EXPECT_EQ(status.code(), Status::Code::kDamaged);
    EXPECT_THAT(status.message(), HasSubstr("shard-0-rows-1"));
  }
}

TEST(TablesTest, RowsDoNotAgeWhileTheirTableIsFrozen) {
  const std::string job = "model.expire_after_steps = 2\n";
  TableRun run(job);
  run.Step({1});
  ASSERT_TRUE(run.Start(job + "optimizer.group = [{match = 'e', frozen = true}]", run.Save()).ok());
  for (int step = 0; step < 5; ++step) run.Step({1});
  ASSERT_TRUE(run.Start(job, run.Save()).ok());
  run.Step({2});
  EXPECT_THAT(run.Row(1), Each(-1));
}

TEST(TablesTest, ManyRowsAreSavedInOrder) {
  TableRun run("", 1);
  for (const int64_t first : {40'000, -40'000, 0}) run.Step(Range(first, 25'000));
  const Checkpoint saved = run.Save();
  CheckpointReader reader = *CheckpointReader::Open(run.disk.storage(), saved.path);
  std::vector<int64_t> ids;
  ASSERT_TRUE(VisitRows(reader, 0, [&](int64_t id, std::span<const float> /*row*/) {
                ids.push_back(id);
                return Status();
              }).ok());
  EXPECT_EQ(ids.size(), 75'000);
  EXPECT_TRUE(std::ranges::is_sorted(ids));
}

TEST(TablesTest, StateThatWasNotSavedStartsAtZeroAndAnotherOptimizerIsRefused) {
  TableRun run("");
  run.Step({1});
  ASSERT_TRUE(run.Start("optimizer.momentum = 0.5", run.Save()).ok());
  run.Step({1});
  run.Step({1});
  EXPECT_THAT(run.Row(1), Each(-3.5));
  EXPECT_THAT(run.Start("optimizer.kind = 'adam'", run.Save()).message(), HasSubstr("table 'e'"));
}

}  // namespace
}  // namespace pawl
