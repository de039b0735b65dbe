#include <gmock/gmock.h>

#include <numeric>
#include <set>

#include "common/job/job.h"
#include "worker/client/task_rows.h"

namespace pawl {
namespace {

using testing::ElementsAre;

// Tables of widths 1, 2 and 3 on two shards, in which a value is 10 times its id plus the table.
class TaskRowsTest : public testing::Test {
 protected:
  static proto::ModelSpec Model() {
    proto::ModelSpec model;
    model.set_samples(10);
    for (const int dim : {1, 2, 3}) {
      model.add_tables()->set_name(std::to_string(dim));
      model.mutable_tables(dim - 1)->set_dim(dim);
    }
    return model;
  }

  // Answers as the shards would. Returns the tables that it asked them about.
  std::set<uint32_t> Fetch(const std::vector<TableIds>& wanted) {
    std::set<uint32_t> tables;
    std::vector<Buffer> replies;
    for (const auto& [header, ids] : rows.Ask(wanted, 2)) {
      EXPECT_TRUE(plan->ValuesWanted(header.lookup(), ids.size() / 2));
      std::vector<float> values;
      for (size_t first = 0; const proto::Lookup::Part& part : header.lookup().parts()) {
        for (const uint32_t table : part.tables()) {
          tables.insert(table);
          for (size_t i = first; i < first + part.ids(); ++i)
            values.insert(values.end(), table + 1,
                          static_cast<float>(10 * RecordId(&ids.values()[2 * i]) + table));
        }
        first += part.ids();
      }
      replies.push_back(Buffer::CopyOf(values));
    }
    rows.Take(replies);
    return tables;
  }

  std::set<uint32_t> LookUp(size_t table, const std::vector<int64_t>& ids) {
    std::set<uint32_t> tables = Fetch({{table, ids}});
    std::vector<float> found(ids.size() * (table + 1));
    rows.CopyRows(found);
    size_t wrong = 0;
    for (size_t i = 0; i < found.size(); ++i)
      wrong += found[i] != static_cast<float>(10 * ids[i / (table + 1)] + table) ? 1 : 0;
    EXPECT_EQ(wrong, 0);
    return tables;
  }

  const proto::ModelSpec model = Model();
  const std::shared_ptr<const Plan> plan =
      *Plan::Make(ParseJob("train.slices = 1", {"/job.toml"})->settings, model);
  TaskRows rows{model};
};

TEST_F(TaskRowsTest, TablesThatHadTheSameIdsShareOneRoundTripUntilTheyDiffer) {
  for (const size_t table : {0, 1, 2}) EXPECT_THAT(LookUp(table, {5, 3, 5}), ElementsAre(table));
  rows.Clear();
  EXPECT_THAT(LookUp(0, {7, 8, 9, 7}), ElementsAre(0, 1, 2));
  EXPECT_THAT(LookUp(1, {7, 8, 9, 7}), ElementsAre());
  EXPECT_THAT(LookUp(2, {9, 4}), ElementsAre(2));
  EXPECT_THAT(LookUp(1, {8, 7}), ElementsAre());
  rows.Clear();
  EXPECT_THAT(LookUp(0, {1}), ElementsAre(0, 1));
  rows.Clear();
  EXPECT_THAT(LookUp(0, {1}), ElementsAre(0));
}

TEST_F(TaskRowsTest, TablesWithDifferentIdsComeInOneRoundTrip) {
  const std::vector<int64_t> first = {1, 2, 1};
  const std::vector<int64_t> second = {8, 2, 9, 4};
  EXPECT_THAT(Fetch({{2, first}, {0, second}, {2, second}}), ElementsAre(0, 2));
  EXPECT_THAT(LookUp(0, second), ElementsAre());
  EXPECT_THAT(LookUp(2, {4, 1}), ElementsAre());
  EXPECT_THAT(LookUp(0, first), ElementsAre(0));
}

TEST_F(TaskRowsTest, WhatDoesNotFitInOneRoundTripIsLeftForItsLookup) {
  std::vector<int64_t> ids(MostIdsInLookup(3) - 1);
  std::iota(ids.begin(), ids.end(), 0);
  const std::vector<int64_t> few = {1, 2, 3, 4};
  EXPECT_THAT(Fetch({{2, ids}, {1, few}, {0, few}}), ElementsAre(1, 2));
  EXPECT_THAT(LookUp(2, ids), ElementsAre());
  EXPECT_THAT(LookUp(1, few), ElementsAre(1));
  EXPECT_THAT(LookUp(0, few), ElementsAre(0));
}

TEST_F(TaskRowsTest, APushHasItsIdsInOrderHoweverTheyAreSpread) {
  const auto allocate = [](uint32_t /*shard*/, size_t size) { return Buffer::Allocate(size); };
  Random random(1);
  for (const int bits : {3, 12, 64}) {
    std::vector<int64_t> ids = {bits == 3 ? 0 : INT64_MIN, bits == 3 ? 1 : INT64_MAX};
    for (int i = 0; i < 1000; ++i)
      ids.push_back(static_cast<int64_t>(random.Next()) >> (64 - bits));
    rows.Clear();
    rows.AddGradients(0, ids, std::vector<float>(ids.size(), 1));
    const Buffer push = rows.MakePushes(*plan, 1, allocate)->front().payload;
    std::vector<int64_t> pushed;
    for (size_t at = 0; at < push.size(); at += kPushedRowHeader + 1)
      pushed.push_back(RecordId(&push.values()[at]));
    EXPECT_THAT(pushed, testing::ElementsAreArray(std::set(ids.begin(), ids.end())));
  }
}

}  // namespace

}  // namespace pawl
