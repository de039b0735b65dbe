// Orders of events that the simulator's small models seldom reach.

#include <gtest/gtest.h>

#include <cfenv>
#include <cmath>

#include "common/job/job.h"
#include "tests/unit/protocol/bench.h"

namespace pawl {
namespace {

proto::ModelSpec OneWeight() {
  proto::ModelSpec model;
  model.set_samples(1);
  model.add_tensors()->set_name("w");
  return model;
}

// A worker's exchange with one shard, which the test plays.
struct LoneExchange {
  LoneExchange(const proto::ModelSpec& model, std::string_view job_text)
      : job(ParseJob(job_text, {"/job.toml"})->settings),
        exchange(outbox, timing, {}, *Plan::Make(job, model), {{}}, memory) {}

  const proto::Job job;
  Outbox outbox;
  const Timing timing{job.faults()};
  WorkerMemory memory{1, ""};
  Exchange exchange;
};

TEST(Ordering, AFrozenParcelThatComesForAnEarlierStepEndsTheWaitForIt) {
  proto::ModelSpec model = OneWeight();
  model.mutable_tensors(0)->set_frozen(true);
  LoneExchange lone(model, "train.slices = 1");
  auto& [job, outbox, timing, memory, exchange] = lone;
  exchange.Pull({}, 4);
  exchange.Pull({}, 5);

  Incoming late = {.peer = Peer::Dialled(0), .message = {{}, Buffer::Zeros(1)}};
  late.message.header.mutable_weights()->set_step(4);
  exchange.Receive({}, late);
  EXPECT_EQ(exchange.wait(), Exchange::Wait::kDone);
}

TEST(Ordering, ASumThatWasNotAskedForLeavesTheOneThatIsYetToBeApplied) {
  proto::ModelSpec model = OneWeight();
  model.set_replicated(true);
  LoneExchange lone(model, "train.slices = 1");
  auto& [job, outbox, timing, memory, exchange] = lone;
  exchange.Pull({}, 5);

  for (const int step : {5, 6}) {
    Incoming sum = {.peer = Peer::Dialled(0), .message = {{}, Buffer::Zeros(1)}};
    sum.message.header.mutable_weights()->set_step(step);
    sum.message.payload.mutable_values()[0] = static_cast<float>(step);
    exchange.Receive({}, sum);
  }
  EXPECT_EQ(exchange.wait(), Exchange::Wait::kDone);
  EXPECT_EQ(memory.weights()[0], 5);
}

// The positions of the snapshot's pieces that have been sent since the last call.
std::vector<uint32_t> TakePieces(Outbox& outbox) {
  std::vector<uint32_t> positions;
  for (const auto& action : std::exchange(outbox.network, {})) {
    const auto* send = std::get_if<Outbox::Send>(&action);
    if (send != nullptr && send->message.header.has_snapshot_request())
      positions.push_back(send->message.header.snapshot_request().position());
  }
  return positions;
}

TEST(Ordering, AnUploadGoesOnBesideAPullAndOutlivesItsConnection) {
  proto::ModelSpec model = OneWeight();
  model.set_replicated(true);
  LoneExchange lone(model, "train.slices = 1");
  Exchange& exchange = lone.exchange;
  constexpr uint64_t kStateBytes = 9 * kStateBlockElements * sizeof(float);
  const auto answer = [&](uint32_t position) {
    Incoming reply = {.peer = Peer::Dialled(0)};
    proto::SnapshotReply& header = *reply.message.header.mutable_snapshot_reply();
    header.set_number(1);
    header.set_state_bytes(kStateBytes);
    header.set_position(position);
    exchange.Receive({}, reply);
  };
  using Positions = std::vector<uint32_t>;

  exchange.BeginTransfer(1, Snapshot::Allocate(1, kStateBytes));
  EXPECT_EQ(TakePieces(lone.outbox), Positions{0});
  exchange.Pull({}, 5);
  answer(0);
  EXPECT_EQ(TakePieces(lone.outbox), (Positions{1, 2, 3, 4, 5, 6, 7, 8}));
  for (const uint32_t position : {2, 2, 4, 5, 6, 7, 8}) answer(position);
  EXPECT_EQ(TakePieces(lone.outbox), Positions{9});
  EXPECT_EQ(exchange.wait(), Exchange::Wait::kPending);

  exchange.Receive({}, {Incoming::Kind::kReset, Peer::Dialled(0)});
  EXPECT_EQ(TakePieces(lone.outbox), (Positions{1, 3, 9}));
  exchange.AwaitTransfer({});
  for (const uint32_t position : {9, 1, 3}) {
    EXPECT_EQ(exchange.wait(), Exchange::Wait::kPending);
    answer(position);
  }
  EXPECT_EQ(exchange.wait(), Exchange::Wait::kDone);
}

TEST(Ordering, WeightsThatComeDuringAnAsyncTasksLookupAreLeftForTheNextTask) {
  LoneExchange lone(OneWeight(), "train = {mode = 'async', steps = 9}");
  auto& [job, outbox, timing, memory, exchange] = lone;
  exchange.Prefetch(5);
  exchange.AwaitRows({}, 4);

  Incoming next = {.peer = Peer::Dialled(0), .message = {{}, Buffer::CopyOf(std::vector{7.0F})}};
  next.message.header.mutable_weights()->set_step(5);
  exchange.Receive({}, next);
  EXPECT_EQ(memory.weights()[0], 0);
  outbox.network.clear();
  exchange.Pull({}, 5);
  EXPECT_EQ(outbox.network.size(), 1);
  exchange.Receive({}, next);
  EXPECT_EQ(memory.weights()[0], 7);
}

TEST(Ordering, EndlessLookupsDoNotPutOffATasksDeadline) {
  Bench bench(10, {}, "", true);
  ASSERT_TRUE(bench.RunUntil([&] { return bench.worker->task_ready(); }));
  bench.worker->TakeTask();
  int64_t id = 0;
  ASSERT_TRUE(bench.RunUntil([&] {
    bench.worker->BeginLookup(bench.now() + bench.worker->timing().beat, 0, {&++id, 1});
    return bench.Find(proto::Event::WORKER_EVICTED) != nullptr;
  }));
  EXPECT_EQ(bench.Find(proto::Event::WORKER_EVICTED)->reason(), proto::Event::STALLED);
}

TEST(Ordering, AShardHasItsWholeTimeoutForEachAttempt) {
  Bench bench(10, {});
  bool withheld = true;
  bench.tamper = [&](Incarnation, Message& message) {
    if (!message.header.report().shard().has_ready()) return true;
    proto::ShardReport& report = *message.header.mutable_report()->mutable_shard();
    if (report.ready().attempt() == 0) report.mutable_ready()->set_squared_norms(0, INFINITY);
    if (withheld) report.clear_ready();
    return true;
  };
  for (int attempt = 0; attempt < 2; ++attempt) {
    ASSERT_TRUE(bench.RunUntil([&] { return bench.worker->task_ready(); }));
    withheld = true;
    bench.Work();
    const Time late = bench.now() + 3 * bench.coordinator->timing().shard_timeout / 4;
    bench.RunUntil([&] { return bench.now() >= late; });
    withheld = false;
  }
  EXPECT_TRUE(bench.RunUntil([&] { return bench.worker->task_ready(); }));
  EXPECT_EQ(bench.Find(proto::Event::SHARD_LOST), nullptr);
  EXPECT_EQ(bench.worker->TakeTask().step, 1);
}

TEST(Ordering, ALookupAfterGradientsWereSentAheadCostsNoTimeout) {
  for (const char* sharing_group : {"", "host"}) {
    Bench bench(10, {}, sharing_group, true);
    ASSERT_TRUE(bench.RunUntil([&] { return bench.worker->task_ready(); }));
    bench.worker->TakeTask();
    std::ranges::fill(bench.worker->contribution().Output(0), 1.0F);
    bench.worker->Close(0);
    const int64_t id = 7;
    float row = 0;
    bench.worker->BeginLookup(bench.now(), 0, {&id, 1});
    ASSERT_TRUE(bench.RunUntil([&] { return !bench.worker->looking_up(); }));
    bench.worker->EndLookup({&row, 1});
    bench.worker->Push(bench.now(), 1, {});
    bench.Beat();
    EXPECT_EQ(bench.shard->parameters()->step(), 1);
  }
}

TEST(Ordering, AStepOverTcpWaitsForItsGradientsAndNotForTheirAcknowledgements) {
  for (const bool arrives : {true, false}) {
    Bench bench(10, {});
    bench.Work();
    bench.tamper = [&](Incarnation /*from*/, Message& message) {
      return !message.header.has_push_ack() && (arrives || !message.header.has_push());
    };
    bench.Work();
    EXPECT_EQ(bench.shard->parameters()->step(), arrives ? 2 : 1);
    EXPECT_EQ(bench.worker->task_ready(), arrives);
  }
}

TEST(Ordering, AFrozenTensorThatIsFoundChangedAsTheRunEndsLeavesNoFinalWeights) {
  Bench bench(10, {"train.steps=1"});
  bench.Work();
  ASSERT_TRUE(bench.RunUntil([&] { return bench.worker->has_final_weights(); }));
  bench.worker->OnFrozenChanged(bench.now());
  EXPECT_FALSE(bench.worker->has_final_weights());
}

TEST(Ordering, APushThatOvertakesTheCommitIsHeldForIt) {
  Bench bench(10, {"optimizer.group=[{match='w', frozen=true}]"});
  bench.Work();
  bool slow = true;
  int pushes = 0;
  bench.tamper = [&](Incarnation /*from*/, Message& message) {
    pushes += message.header.has_push() ? 1 : 0;
    return !slow || !message.header.order().has_shard();
  };
  bench.Work();
  bench.Work();
  ASSERT_TRUE(bench.worker->pushing());
  slow = false;
  bench.Beat();
  EXPECT_EQ(bench.shard->parameters()->step(), 3);
  EXPECT_EQ(pushes, 2);
}

TEST(Ordering, AWorkersSumDoesNotDependOnItsProgramsRoundingMode) {
  const auto weight_after_a_step = [](int mode) {
    Bench bench(1, {"train.slices=3", "cluster.workers=1", "optimizer.lr=1"});
    for (const float gradient : {0.1F, 0.7F, 1.3F}) {
      EXPECT_TRUE(bench.RunUntil([&] { return bench.worker->task_ready(); }));
      bench.worker->TakeTask();
      bench.worker->contribution().Output(0)[0] = gradient;
      std::fesetround(mode);
      bench.worker->Push(bench.now(), 1, {});
      EXPECT_EQ(std::fegetround(), mode);
      std::fesetround(FE_TONEAREST);
    }
    bench.RunUntil([&] { return bench.worker->task_ready(); });
    return bench.memory.weights()[0];
  };
  EXPECT_NEAR(weight_after_a_step(FE_UPWARD), -0.7, 0.01);
  EXPECT_EQ(weight_after_a_step(FE_UPWARD), weight_after_a_step(FE_DOWNWARD));
}

}  // namespace
}  // namespace pawl
