#include "ps/checkpoint/scratch/scratch.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <map>
#include <numeric>
#include <thread>

#include "common/base/random.h"

namespace pawl {
namespace {

// A value is its version, and then its id as often as the width asks. Buffers and indices are so
// small that files are merged all the time, and searched on the disk.
class ScratchTest : public testing::TestWithParam<size_t> {
 protected:
  using Versions = std::map<int64_t, uint64_t>;

  void SetUp() override {
    const auto version = [](const float* value) { return static_cast<uint64_t>(*value); };
    const auto may_forget = [=, this](uint32_t, const float* value) {
      return version(value) < horizon_;
    };
    scratch_ = *CreateDiskScratch({folder_ / "shard", 4096, 24, version, may_forget});
  }
  void TearDown() override {
    scratch_.reset();
    EXPECT_EQ(std::filesystem::remove_all(folder_), 0) << "files are left behind";
  }

  Status Write(uint32_t space, const std::vector<int64_t>& ids, uint64_t version) {
    std::vector<float> values;
    for (const int64_t id : ids) {
      values.push_back(static_cast<float>(version));
      values.insert(values.end(), GetParam() - 1, static_cast<float>(id));
    }
    return scratch_->Write(space, ids, values);
  }
  // 0 if it has none, or one that may have been forgotten.
  uint64_t VersionOf(uint32_t space, int64_t id) {
    std::vector<float> value(GetParam());
    EXPECT_TRUE(scratch_->Read(space, {&id, 1}, value).ok());
    EXPECT_EQ(value.back(), value[0] == 0 ? 0 : id);
    return static_cast<uint64_t>(value[0]) < horizon_ ? 0 : static_cast<uint64_t>(value[0]);
  }
  static Versions Drain(Scratch::Cursor& cursor, uint64_t since) {
    Versions found;
    for (auto value = *cursor.Next(); !value.empty(); value = *cursor.Next()) {
      const auto id = static_cast<int64_t>(value.back());
      EXPECT_TRUE(found.empty() || found.rbegin()->first < id);
      if (static_cast<uint64_t>(value[0]) >= since) found[id] = static_cast<uint64_t>(value[0]);
    }
    return found;
  }
  static std::vector<int64_t> Range(int64_t first, size_t count) {
    std::vector<int64_t> ids(count);
    std::iota(ids.begin(), ids.end(), first);
    return ids;
  }
  std::vector<Path> Files() const {
    std::vector<Path> files;
    for (const auto& entry : std::filesystem::directory_iterator(
             *std::filesystem::directory_iterator(folder_ / "shard")))
      files.push_back(entry.path());
    return files;
  }

  const Path folder_ = Path(testing::TempDir()) / fmt::format("pawl-scratch-{}", getpid());
  std::atomic<uint64_t> horizon_ = 0;
  std::unique_ptr<Scratch> scratch_;
};

TEST_P(ScratchTest, ReadsAndScansSeeWhatAMapWould) {
  Random random(GetParam());
  const auto some_id = [&] { return static_cast<int64_t>(random.Below(3000)) - 1500; };
  std::array<Versions, 2> expected;
  ASSERT_TRUE(Write(0, Range(-700, 1400), 1).ok());
  for (const int64_t id : Range(-700, 1400)) expected[0][id] = 1;

  std::unique_ptr<Scratch::Cursor> cursor;
  Versions at_scan;
  uint64_t since = 0;
  for (uint64_t version = 2; version < 500; ++version) {
    const auto space = static_cast<uint32_t>(random.Below(2));
    std::vector<int64_t> ids(random.Below(40));
    for (int64_t& id : ids) expected[space][id = some_id()] = version;
    ASSERT_TRUE(Write(space, ids, version).ok());
    if (version > 300) horizon_ = version - 300;
    for (int i = 0; i < 20; ++i) {
      const int64_t id = some_id();
      const uint64_t latest = expected[space].contains(id) ? expected[space][id] : 0;
      ASSERT_EQ(VersionOf(space, id), latest < horizon_ ? 0 : latest) << id;
    }
    if (version % 20 != 0) continue;
    if (cursor) {
      ASSERT_EQ(Drain(*cursor, since), at_scan) << version;
    }
    since = version % 40 == 0 ? horizon_.load() : version - 15;
    cursor = scratch_->Scan(space, since);
    at_scan = expected[space];
    std::erase_if(at_scan, [&](const auto& entry) { return entry.second < since; });
  }
}

TEST_P(ScratchTest, ValuesThatAreWrittenAgainDoNotFillTheDisk) {
  for (uint64_t version = 1; version <= 300; ++version)
    ASSERT_TRUE(Write(0, Range(0, 200), version).ok());
  // The suite's timeout is the deadline for the merges.
  while (Files().size() > 1) std::this_thread::yield();
  EXPECT_EQ(VersionOf(0, 7), 300);
}

TEST_P(ScratchTest, ADamagedFileIsAFailureAndNotAValue) {
  ASSERT_TRUE(Write(0, Range(0, 100), 1).ok());
  ASSERT_EQ(VersionOf(0, 0), 1);
  std::fstream(Files().at(0), std::ios::in | std::ios::out).seekp(9).put('x');
  std::vector<float> value(GetParam());
  EXPECT_THAT(scratch_->Read(0, Range(0, 1), value).message(),
              testing::ContainsRegex("cluster.scratch_dir: .* is not as it was written"));
  EXPECT_FALSE(scratch_->Scan(0, 0)->Next().ok());
}

TEST_P(ScratchTest, AFailureToWriteIsForGood) {
  std::filesystem::remove_all(folder_);
  EXPECT_THAT(Write(0, Range(0, 100), 1).message(), testing::HasSubstr("cluster.scratch_dir"));
  std::vector<float> value(GetParam());
  EXPECT_FALSE(scratch_->Read(0, Range(0, 1), value).ok());
  EXPECT_FALSE(scratch_->Scan(0, 0)->Next().ok());
}

// Many to a block, a few, and one that is larger than a block.
INSTANTIATE_TEST_SUITE_P(Widths, ScratchTest, testing::Values(2, 70, 600));

}  // namespace
}  // namespace pawl
