#include <gmock/gmock.h>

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

  // Returns the tables that it asked the shards about.
  std::vector<uint32_t> LookUp(size_t table, const std::vector<int64_t>& ids) {
    const TaskRows::Request request = rows.BeginLookup(table, ids, 2);
    std::vector<Buffer> replies;
    for (const Buffer& asked : request.ids) {
      std::vector<float> values;
      for (const uint32_t of : request.tables) {
        for (size_t at = 0; at < asked.size(); at += 2)
          values.insert(values.end(), of + 1,
                        static_cast<float>(10 * RecordId(&asked.values()[at]) + of));
      }
      replies.push_back(Buffer::CopyOf(values));
    }
    std::vector<float> found(ids.size() * (table + 1));
    rows.EndLookup(replies, found);
    for (size_t i = 0; i < found.size(); ++i)
      EXPECT_EQ(found[i], 10 * ids[i / (table + 1)] + table);
    return std::ranges::all_of(request.ids, &Buffer::empty) ? std::vector<uint32_t>()
                                                            : request.tables;
  }

  const proto::ModelSpec model = Model();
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

TEST_F(TaskRowsTest, APushHasItsIdsInOrderHoweverTheyAreSpread) {
  const auto plan = *Plan::Make(ParseJob("train.slices = 1", {"/job.toml"})->settings, model);
  Random random(1);
  for (const int bits : {3, 12, 64}) {
    std::vector<int64_t> ids = {bits == 3 ? 0 : INT64_MIN, bits == 3 ? 1 : INT64_MAX};
    for (int i = 0; i < 1000; ++i)
      ids.push_back(static_cast<int64_t>(random.Next()) >> (64 - bits));
    rows.Clear();
    rows.AddGradients(0, ids, std::vector<float>(ids.size(), 1));
    const Buffer push = rows.MakePushes(*plan, 1)->front().payload;
    std::vector<int64_t> pushed;
    for (size_t at = 0; at < push.size(); at += kPushedRowHeader + 1)
      pushed.push_back(RecordId(&push.values()[at]));
    EXPECT_THAT(pushed, testing::ElementsAreArray(std::set(ids.begin(), ids.end())));
  }
}

}  // namespace

}  // namespace pawl
