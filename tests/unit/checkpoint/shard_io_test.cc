#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <map>
#include <set>

#include "common/os/descriptor.h"
#include "ps/checkpoint/format/reader.h"
#include "ps/checkpoint/format/verify.h"
#include "ps/checkpoint/store/stored_file.h"
#include "tests/support/fake_disk.h"
#include "tests/unit/checkpoint/fixture.h"

namespace {
bool refuse_hard_links = false;
int refused_hard_links = 0;
}  // namespace

// Takes the place of the C library's, also for RocksDB.
extern "C" int link(const char* from, const char* to) noexcept {
  if (!refuse_hard_links) return linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
  ++refused_hard_links;
  errno = EPERM;
  return -1;
}

namespace pawl {
namespace {

using Optimizer = proto::OptimizerSettings;
using ShardIo = OnRealDisk;

// Lowers one of the process's limits for a while.
class ScopedLimit {
 public:
  ScopedLimit(int resource, rlim_t value) : resource_(resource) {
    getrlimit(resource_, &before_);
    const rlimit lower = {value, before_.rlim_max};
    setrlimit(resource_, &lower);
  }
  ~ScopedLimit() { setrlimit(resource_, &before_); }

 private:
  int resource_;
  rlimit before_ = {};
};

TEST_F(ShardIo, AnyNumberOfShardsLoadsWhatAnyNumberSavedAndTheDigestIsOne) {
  constexpr uint64_t kStep = (uint64_t{1} << 32) + 5;
  ASSERT_TRUE(MixedPlan(7).layout.ParcelsOf(6).empty());
  FakeDisk disk;
  std::set<std::string> digests;
  for (const Storage storage : {storage_, disk.storage()}) {
    for (const uint32_t savers : {1, 2, 3, 7}) {
      const Result<Checkpoint> saved = SaveStep(storage, dir_, MixedPlan(savers), kStep);
      ASSERT_TRUE(IsOk(saved.status()));
      digests.insert(saved->manifest.digest());
      EXPECT_TRUE(IsOk(VerifyCheckpoint(storage, dir_).status()));
      for (const uint32_t loaders : {1, 2, 5}) {
        EXPECT_TRUE(IsOk(LoadStep(storage, saved->path, MixedPlan(loaders), kStep)))
            << savers << " to " << loaders;
      }
    }
  }
  EXPECT_EQ(digests.size(), 1U);
}

TEST_F(ShardIo, TheManifestListsEveryFileAndReadingChangesNone) {
  const Checkpoint saved = *SaveStep(storage_, dir_, TinyPlan(3), 1);
  const auto contents = [&] {
    std::map<Path, std::string> files;
    for (const Path& file : FilesUnder(saved.path)) files[file] = Read(file);
    return files;
  };
  const auto before = contents();
  size_t listed = 1;
  uint64_t bytes = 0;
  for (const proto::SavedShard& shard : saved.manifest.shards()) listed += shard.files_size();
  for (const auto& [file, held] : before) bytes += file.filename() == "manifest" ? 0 : held.size();
  EXPECT_EQ(before.size(), listed);
  EXPECT_EQ(StoredBytes(saved.manifest), bytes);
  EXPECT_TRUE(IsOk(LoadStep(storage_, saved.path, TinyPlan(2), 1)));
  EXPECT_TRUE(contents() == before);
}

TEST_F(ShardIo, EveryKindOfDamageToEveryFileIsNoticedAndNamed) {
  const Plan plan = MixedPlan(4);
  const Path path = SaveStep(storage_, dir_, plan, 3)->path;
  const auto expect_damage = [&](const Path& culprit) {
    EXPECT_TRUE(
        Fails(VerifyCheckpoint(storage_, dir_).status(), Code::kDamaged, {culprit.string()}));
    EXPECT_TRUE(Fails(LoadStep(storage_, path, MixedPlan(1), 3), Code::kDamaged, {path.string()}));
  };
  for (const Path& file : FilesUnder(path)) {
    SCOPED_TRACE(file);
    const std::string whole = Read(file);
    for (const size_t offset : {size_t{0}, whole.size() / 2, whole.size() - 1}) {
      Flip(file, offset);
      expect_damage(file);
      Flip(file, offset);
    }
    for (const size_t size : {size_t{0}, whole.size() - 1, whole.size() + 1}) {
      std::filesystem::resize_file(file, size);
      expect_damage(file);
    }
    std::filesystem::remove(file);
    expect_damage(file);
    Write(file, whole);
  }
  for (const char* shard : {"shard-0", "shard-1", "shard-2", "shard-3"}) {
    std::filesystem::rename(path / shard, dir_ / "away");
    expect_damage(path / shard);
    std::filesystem::rename(dir_ / "away", path / shard);
  }
  EXPECT_TRUE(IsOk(LoadStep(storage_, path, plan, 3)));
}

TEST_F(ShardIo, LoadingNoticesAnyFlippedByteOfASmallDatabase) {
  const Plan plan = TinyPlan(1);
  const Path path = SaveStep(storage_, dir_, plan, 3)->path;
  for (const Path& file : FilesUnder(path)) {
    for (uint64_t offset = 0; offset < std::filesystem::file_size(file); ++offset) {
      Flip(file, offset);
      ASSERT_TRUE(Fails(LoadStep(storage_, path, plan, 3), Code::kDamaged)) << file << offset;
      Flip(file, offset);
    }
  }
}

TEST_F(ShardIo, RunningOutOfDescriptorsIsNotDamage) {
  const Plan plan = PlanOf({{"w", {3}}}, 1);
  const Path path = SaveStep(storage_, dir_, plan, 3)->path;
  const int lowest_free = Descriptor(open(dir_.c_str(), O_RDONLY)).get();
  int failures = 0;
  for (; failures < 50; ++failures) {
    Status status;
    {
      const ScopedLimit limit(RLIMIT_NOFILE, lowest_free + failures);
      TransferProgress progress;
      status = LoadShard(storage_, path, plan, 0, progress).status();
    }
    if (status.ok()) break;
    ASSERT_TRUE(Fails(status, Code::kFailed, {"Too many open files"}));
  }
  EXPECT_GE(failures, 2) << "RocksDB's own open never failed";
  EXPECT_LT(failures, 50);
}

TEST_F(ShardIo, AReadErrorAtAnyPointIsNotDamage) {
  FakeDisk disk;
  const Path path = SaveStep(disk.storage(), "/run", TinyPlan(2), 3)->path;
  for (uint64_t operations = 0;; ++operations) {
    disk.FailAfter(operations);
    const Status status = LoadStep(disk.storage(), path, TinyPlan(1), 3);
    if (!disk.StopFailing()) {
      EXPECT_TRUE(IsOk(status));
      EXPECT_GT(operations, 6U);
      break;
    }
    ASSERT_TRUE(Fails(status, Code::kFailed, {"Input/output error"}));
  }
}

TEST_F(ShardIo, AWriteErrorFailsOnlyThatSave) {
  std::signal(SIGXFSZ, SIG_IGN);
  for (const rlim_t bytes : {0, 100000}) {
    Status status;
    {
      const ScopedLimit limit(RLIMIT_FSIZE, bytes);
      status = SaveStep(storage_, dir_, MixedPlan(1), 1).status();
    }
    EXPECT_TRUE(Fails(status, Code::kFailed, {"shard-0", "File too large"}));
  }
  ASSERT_TRUE(IsOk(SaveStep(storage_, dir_, MixedPlan(1), 1).status()));
  EXPECT_EQ(*storage_.files.List(dir_ / "checkpoints"), std::vector<std::string>{"step-1"});
}

TEST_F(ShardIo, SavingNeedsNoHardLinks) {
  refuse_hard_links = true;
  const Result<Checkpoint> saved = SaveStep(storage_, dir_, MixedPlan(1), 1);
  refuse_hard_links = false;
  ASSERT_TRUE(IsOk(saved.status()));
  EXPECT_GT(refused_hard_links, 0);
  EXPECT_EQ(FilesUnder(saved->path).size(), 1U + saved->manifest.shards(0).files_size());
  EXPECT_TRUE(IsOk(VerifyCheckpoint(storage_, saved->path).status()));
}

TEST_F(ShardIo, ALargeDatabaseHasSeveralTables) {
  constexpr int kValues = 1100;  // 275 MiB.
  std::vector<float> values(kChunkElements);
  const auto writer = *storage_.databases.Create(dir_ / "db");
  for (int i = 0; i < kValues; ++i) {
    values.back() = i;
    ASSERT_TRUE(IsOk(writer->Add(fmt::format("{:05}", i), values)));
  }
  proto::SavedShard saved;
  TransferProgress unwatched;
  const std::vector<proto::SavedFile> files = *writer->Finish(unwatched);
  for (const proto::SavedFile& file : files) {
    EXPECT_LT(file.bytes(), 257U << 20);
    *saved.add_files() = file;
  }
  const auto reader = *storage_.databases.Open(dir_ / "db", saved);
  for (int i = 0; i < kValues; ++i) {
    ASSERT_TRUE(IsOk(reader->Read(fmt::format("{:05}", i), values)));
    ASSERT_EQ(values.back(), i);
  }
  EXPECT_TRUE(IsOk(CheckStoredFiles(storage_.databases, dir_ / "db", saved, FileCheck::kWhole)));
  EXPECT_TRUE(Fails(reader->Read("absent", values), Code::kDamaged));
  EXPECT_TRUE(Fails(reader->Read("00000", std::span(values).first(3)), Code::kDamaged));
}

TEST_F(ShardIo, ASaveThatWasClearedAwayDoesNotComeBack) {
  FakeDisk disk;
  for (const Storage storage : {storage_, disk.storage()}) {
    Catalog catalog(storage.files, dir_);
    const Path folder = *catalog.BeginSave("old");
    const auto writer = *storage.databases.Create(folder / "shard-1");
    ASSERT_TRUE(IsOk(writer->Add("key", std::vector<float>(3))));
    catalog.ClearUnfinished();
    TransferProgress unwatched;
    EXPECT_FALSE(writer->Finish(unwatched).ok());
    TransferProgress progress;
    const Plan plan = TinyPlan(1);
    EXPECT_FALSE(SaveShard(storage, folder, plan, 0, StateAt(plan, 0, 1), progress).ok());
    EXPECT_TRUE(storage.files.List(dir_ / "checkpoints")->empty());
  }
}

TEST_F(ShardIo, StateThatIsNotFiniteFailsTheSave) {
  const Plan plan = TinyPlan(1);
  const auto save = [&](const ShardState& state) {
    FakeDisk disk;
    TransferProgress progress;
    return SaveShard(disk.storage(), "/", plan, 0, state, progress).status();
  };
  ShardState state = StateAt(plan, 0, 1);
  state.parcels[0].weights.mutable_values()[0] = NAN;
  EXPECT_TRUE(Fails(save(state), Code::kBadInput, {"'w'", "weights"}));
  state = StateAt(plan, 0, 1);
  state.parcels[0].slots[1].mutable_values().back() = INFINITY;
  EXPECT_TRUE(Fails(save(state), Code::kBadInput, {"'b'", "exp_avg_sq"}));
}

TEST_F(ShardIo, TransfersCountTheirBytesAndCanBeCancelled) {
  const Plan plan = TinyPlan(1);
  const ShardState state = StateAt(plan, 0, 1);
  const Path path = SaveStep(storage_, dir_, plan, 1)->path;
  TransferProgress progress;
  ASSERT_TRUE(IsOk(SaveShard(storage_, dir_, plan, 0, state, progress).status()));
  EXPECT_EQ(progress.bytes, 11 * 3 * sizeof(float));
  ASSERT_TRUE(IsOk(LoadShard(storage_, path, plan, 0, progress).status()));
  EXPECT_EQ(progress.bytes, 2 * 11 * 3 * sizeof(float));
  progress.cancelled = true;
  EXPECT_TRUE(
      Fails(SaveShard(storage_, dir_, plan, 0, state, progress).status(), Code::kCancelled));
  EXPECT_TRUE(Fails(LoadShard(storage_, path, plan, 0, progress).status(), Code::kCancelled));
  EXPECT_TRUE(Fails(InitializeShard(storage_, plan, 0, progress).status(), Code::kCancelled));
}

TEST_F(ShardIo, ANewSlotStartsAtZeroAndRestartsTheCount) {
  proto::Job job;
  job.mutable_optimizer()->set_kind(Optimizer::RMSPROP);
  const Plan without = TinyPlan(1, job);
  job.mutable_optimizer()->set_momentum(0.9);
  const Plan with = TinyPlan(1, job);

  ShardState expected = StateAt(with, 0, 9);
  expected.parcels[0].slots[1] = Buffer::Zeros(11);
  expected.parcels[0].updates = {0, 0};
  TransferProgress progress;
  const Path path = SaveStep(storage_, dir_, without, 9)->path;
  EXPECT_TRUE(SameState(*LoadShard(storage_, path, with, 0, progress), expected));
  // A slot that is no longer needed is dropped, and the count goes on.
  EXPECT_TRUE(IsOk(LoadStep(storage_, SaveStep(storage_, dir_, with, 10)->path, without, 10)));
}

TEST_F(ShardIo, AnotherModelOrOptimizerIsBadInput) {
  const Path path = SaveStep(storage_, dir_, TinyPlan(1), 1)->path;
  const auto load = [&](const Plan& plan) { return LoadStep(storage_, path, plan, 1); };
  EXPECT_TRUE(Fails(load(PlanOf({{"w", {3, 2}}, {"b", {5}}}, 1)), Code::kBadInput,
                    {"'w'", "(2, 3)", "(3, 2)"}));
  EXPECT_TRUE(Fails(load(PlanOf({{"w", {2, 3}}}, 1)), Code::kBadInput, {"'b'", "missing"}));
  EXPECT_TRUE(Fails(load(PlanOf({{"x", {1}}}, 1)), Code::kBadInput, {"'x'", "missing"}));
  proto::Job job;
  job.mutable_optimizer()->set_kind(Optimizer::ADAGRAD);
  EXPECT_TRUE(Fails(load(TinyPlan(1, job)), Code::kBadInput, {"'w'", "adam", "adagrad"}));
}

TEST_F(ShardIo, AnOpenReaderOutlivesPruning) {
  ASSERT_TRUE(IsOk(SaveStep(storage_, dir_, MixedPlan(3), 1).status()));
  CheckpointReader reader = *CheckpointReader::Open(storage_, dir_);
  ASSERT_TRUE(IsOk(storage_.files.Remove(dir_ / "checkpoints")));
  std::vector<float> values(150003);
  ASSERT_TRUE(
      IsOk(reader.ReadArray(*reader.FindArray(*reader.FindTensor("wide"), "exp_avg"), values)));
  for (const uint64_t i : {0, 65535, 65536, 150002}) {
    EXPECT_EQ(values[i], ValueAt(1, "wide", "exp_avg", i));
  }
}

}  // namespace
}  // namespace pawl
