// The catalogue on a store: crashes at every call, faults, and two coordinators at once.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/store/stores.h"
#include "ps/checkpoint/format/resolve.h"
#include "ps/checkpoint/remote/store_router.h"
#include "ps/checkpoint/remote/stored_log.h"
#include "tests/support/fake_disk.h"
#include "tests/support/fake_store.h"
#include "tests/unit/checkpoint/fixture.h"

namespace pawl {
namespace {

constexpr std::string_view kRoot = "s3://bucket/run";

// A coordinator and its shards, which reach the store by one faulty way.
struct Owner {
  Owner(MemoryStore& objects, uint64_t incarnation)
      : way(objects, incarnation),
        owned(std::make_shared<OwnedStore>(way, kRoot, disk.storage(), incarnation)),
        coordinator(way, disk.storage(), {}, owned),
        shards(way, disk.storage(), "/drafts"),
        catalog(coordinator, kRoot),
        name(std::to_string(incarnation)) {}

  // The newest step, or 0.
  Result<uint64_t> Start() {
    PAWL_ASSIGN_OR_RETURN(const Catalog::Newest newest, catalog.FindNewest());
    EXPECT_THAT(newest.damaged, testing::IsEmpty());
    catalog.ClearUnfinished();
    return newest.checkpoint ? newest.checkpoint->manifest.step() : 0;
  }

  Status Save(uint64_t step) {
    PAWL_ASSIGN_OR_RETURN(const Path folder,
                          catalog.BeginSave(fmt::format("{}-{}", name, ++saves)));
    std::vector<proto::SavedShard> saved(2);
    for (uint32_t shard = 0; shard < 2; ++shard) {
      TransferProgress progress;
      PAWL_ASSIGN_OR_RETURN(saved[shard], SaveShard(shards.storage(), folder, plan, shard,
                                                    StateAt(plan, shard, step), progress));
    }
    PAWL_ASSIGN_OR_RETURN(const proto::Manifest manifest, MakeManifest(plan, {step}, saved));
    PAWL_RETURN_IF_ERROR(catalog.Publish(folder, manifest).status());
    published = step;
    return catalog.Prune(1);
  }

  const Plan plan = TinyPlan(2);
  FakeDisk disk;
  FaultyStore way;
  std::shared_ptr<OwnedStore> owned;
  StoreRouter coordinator;
  StoreRouter shards;
  Catalog catalog;
  std::string name;
  uint64_t saves = 0;
  uint64_t published = 0;
};

// Every checkpoint that a reader finds must load. Returns the newest step.
uint64_t LoadAll(MemoryStore& objects) {
  FakeDisk disk;
  StoreRouter reader(objects, disk.storage());
  EXPECT_THAT(objects.Missing(kRoot), testing::IsEmpty());
  const auto folders = ListCheckpoints(reader, kRoot);
  EXPECT_TRUE(IsOk(folders.status()));
  uint64_t step = 0;
  for (const Path& folder : folders.ok() ? *folders : std::vector<Path>()) {
    step = ReadManifest(reader, folder)->step();
    EXPECT_TRUE(IsOk(LoadStep(reader.storage(), folder, TinyPlan(3), step)));
  }
  return step;
}

TEST(StoreTest, AfterADeathAtAnyCallTheNextOwnerHasAWholeCheckpointAndCleansUp) {
  for (uint64_t calls = 0, done = 0; done == 0; ++calls) {
    SCOPED_TRACE(calls);
    MemoryStore objects;
    Owner first(objects, 1);
    ASSERT_TRUE(first.Start().ok() && first.Save(1).ok());
    first.way.calls_left = calls;
    done = first.Save(2).ok() && first.way.calls_left > 0 ? 1 : 0;

    EXPECT_GE(LoadAll(objects), first.published);
    Owner second(objects, 2);
    EXPECT_GE(*second.Start(), first.published);
    ASSERT_TRUE(IsOk(second.Save(3)));
    EXPECT_EQ(LoadAll(objects), 3);
    EXPECT_THAT(objects.Unused(kRoot), testing::IsEmpty());
  }
}

TEST(StoreTest, F56CallsThatFailAndTakeEffectLaterLoseNothingThatWasPublished) {
  for (uint64_t seed = 1; seed <= 200; ++seed) {
    SCOPED_TRACE(seed);
    MemoryStore objects;
    Owner owner(objects, seed);
    ASSERT_TRUE(owner.Start().ok() && owner.Save(1).ok());
    owner.way.failures = 0.03;
    for (uint64_t step = 2; step < 8; ++step) {
      owner.catalog.ClearUnfinished();
      std::ignore = owner.Save(step);
      if (step % 3 == seed % 3) owner.way.Deliver();
      EXPECT_GE(LoadAll(objects), owner.published);
    }
  }
}

TEST(StoreTest, F57AnOwnerThatFreezesAtAnyCallChangesNothingWhenItWakes) {
  for (uint64_t calls = 0, froze = 1; froze == 1; ++calls) {
    // The successor has only started, or has also saved and pruned.
    for (const bool saves : {false, true}) {
      SCOPED_TRACE(fmt::format("{} {}", calls, saves));
      MemoryStore objects;
      Owner first(objects, 9);
      Owner second(objects, 2);
      ASSERT_TRUE(first.Start().ok() && first.Save(1).ok());
      uint64_t expected = 0;
      uint64_t count = froze = 0;
      first.way.before_call = [&] {
        if (count++ != calls) return;
        froze = 1;
        expected = *second.Start();
        if (!saves) return;
        expected = 7;
        ASSERT_TRUE(IsOk(second.Save(expected)));
      };
      std::ignore = first.Save(2);
      if (froze == 0) break;

      EXPECT_GE(expected, first.published);
      EXPECT_FALSE(first.Save(3).ok());
      EXPECT_TRUE(first.owned->lost());
      EXPECT_EQ(LoadAll(objects), expected);
      ASSERT_TRUE(IsOk(second.Save(8)));
      EXPECT_EQ(LoadAll(objects), 8);
    }
  }
}

TEST(StoreTest, F57OfTwoThatStartAtOnceExactlyOneCanSave) {
  for (uint64_t calls = 0; calls < 12; ++calls) {
    for (const uint64_t rival : {1, 3}) {
      MemoryStore objects;
      Owner first(objects, 2);
      Owner second(objects, rival);
      uint64_t count = 0;
      first.way.before_call = [&] {
        if (count++ == calls) std::ignore = second.Start();
      };
      std::ignore = first.Start();
      first.way.before_call = nullptr;
      if (count <= calls) std::ignore = second.Start();
      EXPECT_NE(first.Save(1).ok(), second.Save(2).ok()) << calls << ' ' << rival;
      EXPECT_EQ(LoadAll(objects), std::max(first.published, second.published));
    }
  }
}

TEST(StoreTest, AStoreThatHasLostItsIndexIsRefusedAndKeepsItsFiles) {
  MemoryStore objects;
  Owner first(objects, 1);
  ASSERT_TRUE(first.Start().ok() && first.Save(1).ok());
  std::erase_if(objects.objects, [](const auto& object) {
    return object.first.find(kIndexFolder) != std::string::npos && !object.second.empty();
  });
  const auto before = objects.objects;
  EXPECT_THAT(Owner(objects, 2).Start().status().message(), testing::HasSubstr("but no index"));
  EXPECT_TRUE(std::ranges::includes(objects.objects, before));
}

TEST(StoreTest, AnObjectThatIsReplacedIsNotReadAsAMixOfBoth) {
  MemoryStore objects;
  ASSERT_TRUE(IsOk(PutBytes(objects, "/data", std::string(5 << 20, 'a'))));
  const auto file = OpenObject(objects, "/data");
  std::string byte(1, ' ');
  ASSERT_TRUE(IsOk((*file)->Read(0, byte)));
  ASSERT_TRUE(IsOk(PutBytes(objects, "/data", std::string(6 << 20, 'b'))));
  EXPECT_TRUE(Fails((*file)->Read(4 << 20, byte), Code::kFailed, {"changed while it was read"}));
}

TEST(StoreTest, EventsArriveWholeAndInFewPieces) {
  MemoryStore objects;
  std::string log;
  for (int line = 0; line < 500; ++line) {
    log += fmt::format("{{\"time\":{},\"event\":\"step\"}}\n", line);
    ASSERT_TRUE(IsOk(PutBytes(objects, "/local", log + "{\"ti")));
    ASSERT_TRUE(IsOk(SendEvents(objects, kRoot, **OpenObject(objects, "/local"))));
    ASSERT_EQ(*FetchEvents(objects, kRoot), log);
  }
  EXPECT_LT(objects.objects.size(), 12);
}

}  // namespace
}  // namespace pawl
