// Rows between a worker and a shard: how they travel, and what waits for them.

#include <gtest/gtest.h>

#include <numeric>

#include "common/transport/shared_payload.h"
#include "tests/unit/protocol/bench.h"

namespace pawl {
namespace {

TEST(SharedPayload, OnlyTheLatestCanBeCopiedHoweverItsSizeChanges) {
  PayloadWriter writer;
  PayloadReader reader;
  for (const size_t size : {3, 100000, 7}) {
    std::ranges::fill(writer.Begin(size)->mutable_values(), 1.0F);
    const proto::SharedPayload first = writer.End();
    const std::optional<Buffer> copy = *reader.Copy(first);
    std::ranges::fill(writer.Begin(size)->mutable_values(), 2.0F);
    EXPECT_FALSE(*reader.Copy(first));
    const proto::SharedPayload second = writer.End();
    EXPECT_FALSE(*reader.Copy(first));
    EXPECT_TRUE(std::ranges::equal(copy->values(), std::vector(size, 1.0F)));
    EXPECT_TRUE(std::ranges::equal((*reader.Copy(second))->values(), std::vector(size, 2.0F)));
  }
}

// Each step takes 1 from the row of each id.
class RowTrafficTest : public testing::Test {
 protected:
  RowTrafficTest() {
    std::iota(ids.begin(), ids.end(), 0);
    bench.tamper = [this](Incarnation /*from*/, Message& message) {
      lookups += message.header.has_lookup() ? 1 : 0;
      if (message.header.has_rows() || !message.header.push().table_rows().empty())
        floats_over_tcp += message.payload.size();
      return !tamper || tamper(message.header);
    };
  }

  void TakeTask() {
    ASSERT_TRUE(bench.RunUntil([&] { return bench.worker->task_ready(); }));
    step = bench.worker->TakeTask().step;
  }

  void ExpectRows() {
    Session& worker = *bench.worker;
    if (worker.rows_on_their_way()) worker.AwaitRows(bench.now());
    ASSERT_TRUE(bench.RunUntil([&] { return !worker.looking_up(); }));
    worker.BeginLookup(bench.now(), 0, ids);
    if (worker.looking_up()) bench.Beat();
    ASSERT_FALSE(worker.looking_up());
    std::vector<float> rows(ids.size(), 1);
    worker.EndLookup(rows);
    EXPECT_EQ(rows, std::vector(ids.size(), -static_cast<float>(step)));
  }

  void Push() {
    bench.worker->AddRowGradients(0, ids, std::vector(ids.size(), 1.0F));
    bench.worker->Push(bench.now(), 1, {});
    bench.Beat();
    EXPECT_FALSE(bench.worker->pushing());
  }

  void Train(int steps) {
    for (int i = 0; i < steps; ++i) {
      TakeTask();
      ExpectRows();
      Push();
    }
    EXPECT_EQ(bench.shard->parameters()->step(), step + 1);
  }

  void Prefetch() { bench.worker->Prefetch(std::array{TableIds{0, ids}}); }

  Bench bench{10, {"optimizer.kind=sgd", "optimizer.lr=1"}, "host", true};
  std::vector<int64_t> ids = std::vector<int64_t>(1000);
  std::function<bool(proto::Envelope&)> tamper;
  uint64_t step = 0;
  int lookups = 0;
  size_t floats_over_tcp = 0;
};

TEST_F(RowTrafficTest, OnOneHostNoRowGoesOverTcp) {
  Train(3);
  EXPECT_EQ(lookups, 3);
  EXPECT_EQ(floats_over_tcp, 0);
}

TEST_F(RowTrafficTest, AnAnswerThatWasOverwrittenComesOverTcpAtOnce) {
  tamper = [](proto::Envelope& header) {
    if (header.rows().has_shared()) header.mutable_rows()->mutable_shared()->set_stamp(99);
    return true;
  };
  Train(1);
  EXPECT_EQ(lookups, 2);
  tamper = nullptr;
  floats_over_tcp = 0;
  Train(2);
  EXPECT_EQ(floats_over_tcp, 0);
}

TEST_F(RowTrafficTest, AWorkerThatCannotOpenAnAnswerUsesTcpFromThenOn) {
  tamper = [](proto::Envelope& header) {
    if (header.rows().has_shared()) header.mutable_rows()->mutable_shared()->set_capacity(1);
    return true;
  };
  Train(3);
  EXPECT_EQ(lookups, 4);
  EXPECT_NE(bench.notes.find("this worker falls back to TCP"), std::string::npos);
}

TEST_F(RowTrafficTest, RowsThatTheShardCannotOpenArePushedOverTcpAtOnce) {
  int shared = 0;
  tamper = [&](proto::Envelope& header) {
    if (!header.push().has_shared_rows()) return true;
    header.mutable_push()->mutable_shared_rows()->set_capacity(1);
    return ++shared > 0;
  };
  Train(3);
  EXPECT_EQ(shared, 1);
  EXPECT_NE(bench.notes.find("shard 0 falls back to TCP"), std::string::npos);
}

TEST_F(RowTrafficTest, APrefetchLeavesTheWorkerComputingAndSparesTheLookupsRoundTrip) {
  Train(1);
  TakeTask();
  Prefetch();
  EXPECT_EQ(bench.worker->activity(), proto::COMPUTING);
  ExpectRows();
  EXPECT_EQ(lookups, 2);
}

TEST_F(RowTrafficTest, RowsThatAreAskedForBeforeTheCommitAreThoseAfterIt) {
  TakeTask();
  ExpectRows();
  tamper = [](proto::Envelope& header) { return !header.order().has_shard(); };
  Push();
  Prefetch();
  bench.Beat();
  EXPECT_EQ(bench.shard->parameters()->step(), 0);
  tamper = nullptr;
  TakeTask();
  ExpectRows();
  EXPECT_EQ(step, 1);
  EXPECT_EQ(lookups, 2);
}

TEST_F(RowTrafficTest, APrefetchThatIsLostIsSentAgain) {
  Train(1);
  tamper = [&](proto::Envelope& header) { return !header.has_lookup() || lookups > 2; };
  Prefetch();
  Train(1);
  EXPECT_EQ(lookups, 3);
}

}  // namespace
}  // namespace pawl
