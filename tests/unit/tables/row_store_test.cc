#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <map>
#include <set>

#include "common/base/random.h"
#include "common/job/job.h"
#include "ps/tables/row_store.h"

namespace pawl {
namespace {

// A store on a real disk, with memory for about a tenth of its records, beside a plain map.
class ColdStoreTest : public testing::TestWithParam<uint64_t> {
 protected:
  using Records = std::map<int64_t, std::pair<uint64_t, float>>;  // A step and a value.
  static constexpr size_t kWidth = kRecordHeader + 1;

  void SetUp() override {
    proto::ModelSpec model;
    model.set_samples(1);
    model.add_tables()->set_name("e");
    model.mutable_tables(0)->set_dim(1);
    proto::Job job = ParseJob("cluster.table_memory = '16K'", {"j"})->settings;
    job.mutable_cluster()->set_scratch_dir(folder_);
    Result<std::shared_ptr<ColdRows>> cold =
        ColdRows::Open(RocksDatabases(), **Plan::Make(job, model), 0);
    ASSERT_TRUE(cold.ok()) << cold.status().message();
    (*cold)->EndLoading();
    store_ = std::make_shared<RowStore>(0, kWidth, true, *cold);
  }
  void TearDown() override {
    store_.reset();
    EXPECT_EQ(std::filesystem::remove_all(folder_), 0) << "the store has left files behind";
  }

  std::vector<int64_t> SomeIds() {
    std::set<int64_t> ids;
    for (uint64_t i = random_.Below(60); i > 0; --i)
      ids.insert(static_cast<int64_t>(Scramble(random_.Below(1 + random_.Below(2000)))));
    return {ids.begin(), ids.end()};
  }

  void Commit(uint64_t step) {
    const std::vector<int64_t> ids = SomeIds();
    store_->Update(ids, step, [](size_t, float* value, bool) { ++*value; });
    for (const int64_t id : ids) expected_[id] = {step, expected_[id].second + 1};
    const uint64_t oldest = GetParam() == 0 || step < GetParam() ? 0 : step - GetParam();
    store_->Expire(FirstRankOf(oldest));
    std::erase_if(expected_, [&](const auto& entry) { return entry.second.first < oldest; });
  }

  static Records Drain(RecordSource& source) {
    Records read;
    std::vector<float> block;
    TransferProgress progress;
    do {
      EXPECT_TRUE(source.Next(7, block, progress).ok());
      for (size_t at = 0; at < block.size(); at += kWidth) {
        EXPECT_TRUE(read.empty() || read.rbegin()->first < RecordId(&block[at]));
        read[RecordId(&block[at])] = {RecordStep(&block[at]), block[at + kRecordHeader]};
      }
    } while (!block.empty());
    return read;
  }

  const Path folder_ = Path(testing::TempDir()) / fmt::format("pawl-cold-{}", getpid());
  Random random_{GetParam()};
  std::shared_ptr<RowStore> store_;
  Records expected_;
};

TEST_P(ColdStoreTest, LookupsAndSnapshotsSeeWhatAMapWouldWhileFetchesComeLate) {
  std::deque<Completion> fetched;
  std::shared_ptr<RecordSource> snapshot;
  Records at_snapshot;
  uint64_t since = 0;
  for (uint64_t step = 0; step < 600; ++step) {
    if (const auto fetch = store_->FetchAhead(SomeIds())) fetched.push_back(fetch());
    for (; fetched.size() > random_.Below(40); fetched.pop_front()) fetched.front()();
    Commit(step);
    ASSERT_EQ(store_->size(), expected_.size());

    const std::vector<int64_t> ids = SomeIds();
    const std::vector<const float*> found = store_->Find(ids);
    for (size_t i = 0; i < ids.size(); ++i) {
      ASSERT_EQ(found[i] == nullptr ? 0 : found[i][kRecordHeader],
                expected_.contains(ids[i]) ? expected_[ids[i]].second : 0);
    }

    if (step % 25 != 24) continue;
    if (snapshot) {
      ASSERT_EQ(Drain(*snapshot), at_snapshot) << step;
    }
    const bool all = step % 100 == 99;
    at_snapshot = expected_;
    std::erase_if(at_snapshot,
                  [&](const auto& entry) { return !all && entry.second.first < since; });
    EXPECT_TRUE(all || store_->Changed(0) >= at_snapshot.size());
    snapshot = store_->Snapshot(0, all, since = step + 1);
  }
}

INSTANTIATE_TEST_SUITE_P(Lifetimes, ColdStoreTest, testing::Values(0, 10, 80));

}  // namespace

}  // namespace pawl
