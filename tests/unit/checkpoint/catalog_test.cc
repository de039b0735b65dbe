#include <set>

#include "common/run_folder/sealed_file.h"
#include "ps/checkpoint/format/manifest.h"
#include "ps/checkpoint/format/resolve.h"
#include "ps/checkpoint/format/verify.h"
#include "ps/coordinator/saving/run_store.h"
#include "tests/support/fake_disk.h"
#include "tests/unit/checkpoint/fixture.h"

namespace pawl {
namespace {

using Names = std::vector<std::string>;

// A run on a fake disk that has saved steps 9 and 10.
struct SavedRun {
  SavedRun() {
    for (const uint64_t step : {9, 10}) EXPECT_TRUE(IsOk(Save(step)));
  }

  Status Save(uint64_t step) {
    return SaveStep(disk.storage(), dir, plan, step, std::to_string(++saves)).status();
  }
  Names Folders() { return *disk.List(dir / "checkpoints"); }

  const Path dir = "/runs/one";
  const Plan plan = TinyPlan(2);
  FakeDisk disk;
  Catalog catalog{disk, dir};
  int saves = 0;
};

TEST(Catalog, ANewRunHasNoCheckpoint) {
  FakeDisk disk;
  Catalog catalog(disk, "/run");
  const Catalog::Newest newest = *catalog.FindNewest();
  EXPECT_FALSE(newest.checkpoint || newest.any_set_aside);
  EXPECT_TRUE(IsOk(catalog.Prune(1)));
}

TEST(Catalog, PruneKeepsTheNewestAndWhatIsNotACheckpoint) {
  SavedRun run;
  ASSERT_TRUE(IsOk(run.Save(100)));
  for (const char* name : {"step-007", "step-1.copy", "step--1", "step-", "mine"}) {
    ASSERT_TRUE(IsOk(run.disk.MakeFolder(run.dir / "checkpoints" / name)));
  }
  ASSERT_TRUE(IsOk(run.catalog.Prune(2)));
  EXPECT_EQ(run.Folders(),
            (Names{"mine", "step-", "step--1", "step-007", "step-1.copy", "step-10", "step-100"}));
  EXPECT_EQ(run.catalog.FindNewest()->checkpoint->manifest.step(), 100U);
}

TEST(Catalog, DamagedCheckpointsAreSetAsideAndRemembered) {
  SavedRun run;
  const Path folder = run.dir / "checkpoints";
  ASSERT_TRUE(IsOk(run.disk.FlipByte(folder / "step-10/manifest", 8)));
  Catalog::Newest newest = *run.catalog.FindNewest();
  EXPECT_EQ(newest.checkpoint->path, folder / "step-9");
  ASSERT_EQ(newest.damaged.size(), 1U);
  EXPECT_NE(newest.damaged[0].find("step-10/manifest is damaged"), std::string::npos);

  ASSERT_TRUE(IsOk(run.Save(10)));
  EXPECT_EQ(*run.catalog.SetAside(10), folder / "damaged-step-10.2");
  ASSERT_TRUE(IsOk(run.Save(11)));
  ASSERT_TRUE(IsOk(run.disk.Rename(folder / "step-11", folder / "step-12")));
  EXPECT_TRUE(
      Fails(VerifyCheckpoint(run.disk.storage(), run.dir).status(), Code::kDamaged, {"step 11"}));
  ASSERT_TRUE(IsOk(run.disk.Lose(folder / "step-9/manifest")));
  EXPECT_EQ(run.catalog.FindNewest()->damaged.size(), 2U);

  newest = *run.catalog.FindNewest();
  EXPECT_TRUE(!newest.checkpoint && newest.damaged.empty() && newest.any_set_aside);
}

TEST(Catalog, AConvictionKeepsTheOldestWholeCheckpoint) {
  for (const bool damaged : {false, true}) {
    SavedRun run;
    ASSERT_TRUE(IsOk(run.Save(11)));
    const Path table = run.dir / "checkpoints/step-9/shard-1" / FakeDisk::kTableName;
    ASSERT_TRUE(IsOk(damaged ? run.disk.Truncate(table, 1) : Status()));
    const RunStore::Start start =
        RunStore(run.disk.storage(), run.dir).FindStart({}, /*trusted_steps=*/9);
    EXPECT_TRUE(IsOk(start.status));
    const auto names_it = [](const std::string& note) { return note.find("step-9") != note.npos; };
    EXPECT_EQ(std::ranges::any_of(start.notes, names_it), damaged);
    EXPECT_EQ(run.Folders(), (damaged ? Names{"step-10", "step-9"} : Names{"step-9"}));
  }
}

TEST(Catalog, ABestThatIsMissingIsNamedWhateverElseFails) {
  proto::CheckpointSettings settings;
  settings.set_keep_best(true);
  settings.set_keep(1);
  TrainState state;
  state.steering.set_best_step(11);
  for (uint64_t operations = 0; operations < 12; ++operations) {
    SavedRun run;
    RunStore store(run.disk.storage(), run.dir);
    run.disk.FailAfter(operations);
    EXPECT_NE(store.Tidy(settings, state).message().find("could not keep step 11"),
              std::string::npos);
  }
}

TEST(Catalog, ALaterFormatOrAReadErrorSetsNothingAside) {
  SavedRun run;
  for (uint64_t operations = 0; operations < 4; ++operations) {
    run.disk.FailAfter(operations);
    EXPECT_TRUE(Fails(run.catalog.FindNewest().status(), Code::kFailed));
    EXPECT_TRUE(run.disk.StopFailing());
  }
  ASSERT_TRUE(IsOk(run.disk.WriteFile(run.dir / "checkpoints/step-10/manifest",
                                      Seal({kManifestFormat.magic, 3}, proto::Manifest()))));
  EXPECT_TRUE(Fails(run.catalog.FindNewest().status(), Code::kFailed, {"step-10", "version 3"}));
  EXPECT_EQ(run.Folders(), (Names{"step-10", "step-9"}));
}

TEST(Catalog, PublishingAStepAgainReplacesIt) {
  SavedRun run;
  const Path path = run.dir / "checkpoints/step-10";
  ASSERT_TRUE(IsOk(run.disk.Truncate(path / "shard-1" / FakeDisk::kTableName, 1)));
  ASSERT_TRUE(Fails(LoadStep(run.disk.storage(), path, run.plan, 10), Code::kDamaged));
  ASSERT_TRUE(IsOk(run.Save(10)));
  EXPECT_TRUE(IsOk(LoadStep(run.disk.storage(), path, run.plan, 10)));
  EXPECT_EQ(run.Folders(), (Names{"step-10", "step-9"}));
}

TEST(Catalog, ASaveThatAShardDidNotWriteIsNotPublished) {
  SavedRun run;
  const proto::Manifest manifest = run.catalog.FindNewest()->checkpoint->manifest;
  EXPECT_TRUE(Fails(run.catalog.Publish(*run.catalog.BeginSave("x"), manifest).status(),
                    Code::kFailed, {"shard-0"}));
}

TEST(Catalog, AFullDiskCostsOnlyThatSave) {
  SavedRun run;
  const Path unfinished = *run.catalog.BeginSave("unfinished");
  run.disk.SetFull(true);
  TransferProgress progress;
  EXPECT_TRUE(Fails(
      SaveShard(run.disk.storage(), unfinished, run.plan, 0, StateAt(run.plan, 0, 11), progress)
          .status(),
      Code::kFailed, {"No space left"}));
  EXPECT_TRUE(Fails(run.Save(11), Code::kFailed, {"No space left"}));
  EXPECT_EQ(run.Folders(), (Names{"step-10", "step-9"}));
  EXPECT_TRUE(
      IsOk(LoadStep(run.disk.storage(), run.catalog.FindNewest()->checkpoint->path, run.plan, 10)));
  run.disk.SetFull(false);
  EXPECT_TRUE(IsOk(run.Save(11)));
}

// Saves `step` and prunes to one checkpoint, dying after `operations`. Then, unless `second` is 0,
// a new process clears, prunes and recovers, and dies after that many more. Returns whether the
// first one died.
bool CrashAndRecover(uint64_t step, uint64_t operations, uint64_t second, Random& random,
                     std::set<uint64_t>& found_steps) {
  SavedRun run;
  run.disk.FailAfter(operations);
  uint64_t promised = 10;
  if (run.Save(step).ok()) {
    promised = step;
    static_cast<void>(run.catalog.Prune(1));
  }
  const bool died = run.disk.StopFailing();
  if (second > 0) {
    run.disk.FailAfter(second);
    run.catalog.ClearUnfinished();
    static_cast<void>(run.catalog.Prune(1));
    if (const auto newest = run.catalog.FindNewest(); newest.ok()) {
      promised = newest->checkpoint->manifest.step();
    }
    run.disk.StopFailing();
  }
  run.disk.PowerCut(random);

  const Catalog::Newest newest = *run.catalog.FindNewest();
  EXPECT_FALSE(newest.any_set_aside);
  const uint64_t found = newest.checkpoint.value().manifest.step();
  found_steps.insert(found);
  EXPECT_GE(found, promised);
  EXPECT_TRUE(IsOk(LoadStep(run.disk.storage(), newest.checkpoint->path, run.plan, found)));
  const std::vector<Path> listed = *ListCheckpoints(run.disk, run.dir);
  for (const Path& path : listed) {
    EXPECT_TRUE(IsOk(VerifyCheckpoint(run.disk.storage(), path).status()));
  }
  EXPECT_TRUE(IsOk(run.Save(step)));
  EXPECT_TRUE(IsOk(run.catalog.Prune(1)));
  EXPECT_EQ(run.Folders(), Names{fmt::format("step-{}", step)});
  return died;
}

TEST(Catalog, ACrashAndAPowerCutAtAnyPointLeaveTheNewestCheckpoint) {
  Random random(1);
  for (const uint64_t step : {11, 10}) {
    std::set<uint64_t> found_steps;
    uint64_t operations = 0;
    for (bool died = true; died; ++operations) {
      for (uint64_t trial = 0; trial < 64; ++trial) {
        SCOPED_TRACE(fmt::format("step {}, {} operations, trial {}", step, operations, trial));
        died = CrashAndRecover(step, operations, trial < 16 ? 0 : 1 + random.Below(24), random,
                               found_steps);
        ASSERT_FALSE(HasFailure());
      }
    }
    EXPECT_GT(operations, 30U);
    EXPECT_EQ(found_steps, (std::set<uint64_t>{10, step}));
  }
}

TEST(WithCheckpoint, FollowsARunThatPrunesMeanwhile) {
  SavedRun run;
  std::vector<Path> tried;
  const auto read = [&](const Path& folder) {
    tried.push_back(folder.filename());
    if (tried.size() == 1) {
      EXPECT_TRUE(IsOk(run.Save(10 + run.saves)));
      EXPECT_TRUE(IsOk(run.catalog.Prune(1)));
    }
    return ReadManifest(run.disk, folder).status();
  };
  EXPECT_TRUE(IsOk(WithCheckpoint(run.disk, run.dir, read)));
  EXPECT_EQ(tried, (std::vector<Path>{"step-10", "step-12"}));
  tried.clear();
  EXPECT_TRUE(Fails(WithCheckpoint(run.disk, run.dir / "checkpoints/step-12", read),
                    Code::kNotFound, {"was removed"}));
}

// The crash test means nothing unless the fake disk really forgets.
TEST(FakeDisk, APowerCutForgetsAnyPartOfWhatWasNotSynced) {
  Random random(2);
  std::set<Names> outcomes;
  std::set<size_t> table_sizes;
  for (int trial = 0; trial < 200; ++trial) {
    FakeDisk disk;
    ASSERT_TRUE(IsOk(disk.WriteFile("/old", "kept")));
    const auto writer = *disk.Create("/db");
    ASSERT_TRUE(IsOk(disk.SyncFolder("/")));
    ASSERT_TRUE(IsOk(disk.SyncFolder("/db")));
    ASSERT_TRUE(IsOk(writer->Add("k", std::vector<float>(1))));
    ASSERT_TRUE(IsOk(disk.Rename("/old", "/renamed")));
    ASSERT_TRUE(IsOk(disk.WriteFile("/new", "")));
    disk.PowerCut(random);
    const Names names = *disk.List("/");
    outcomes.insert(names);
    EXPECT_EQ(*disk.ReadFile(names.back()), "kept");
    EXPECT_EQ(disk.FilesUnder("/db"), std::vector<Path>{"/db/table"});
    table_sizes.insert(disk.ReadFile("/db/table")->size());
    TransferProgress unwatched;
    EXPECT_FALSE(writer->Finish(unwatched).ok());
  }
  EXPECT_EQ(outcomes,
            (std::set<Names>{
                {"db", "old"}, {"db", "renamed"}, {"db", "new", "old"}, {"db", "new", "renamed"}}));
  EXPECT_GT(table_sizes.size(), 2U);
}

}  // namespace
}  // namespace pawl
