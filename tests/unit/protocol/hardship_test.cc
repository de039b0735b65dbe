// Slow links, hung disks and leftover processes.

#include <gtest/gtest.h>

#include <optional>

#include "common/protocol/endings.h"
#include "tests/unit/protocol/bench.h"

namespace pawl {
namespace {

using proto::Event;

// Weights take `transfer` to arrive, and are lost if the worker dials again meanwhile.
void PullOverSlowLink(Bench& bench, Duration transfer) {
  std::optional<Message> in_flight;
  Time arrival;
  bench.tamper = [&](Incarnation /*from*/, Message& message) {
    if (!message.header.has_weights()) return true;
    in_flight = message;
    arrival = bench.now() + transfer;
    return false;
  };
  bench.RunUntil([&] {
    if (in_flight && bench.now() >= arrival) bench.DeliverToWorker(*std::exchange(in_flight, {}));
    return bench.worker->task_ready() || bench.worker->ending();
  });
  bench.tamper = nullptr;
}

TEST(Hardship, ALinkThatIsSlowerThanTheHeartbeatTimeoutStillTrains) {
  Bench bench(10, {"faults.stall_timeout=10"});
  PullOverSlowLink(bench, std::chrono::seconds(5));
  EXPECT_TRUE(bench.worker->task_ready());
  EXPECT_EQ(bench.Find(Event::WORKER_EVICTED), nullptr);
}

TEST(Hardship, ALinkThatCarriesOnlySmallMessagesIsUnreachable) {
  Bench bench(10, {});
  PullOverSlowLink(bench, std::chrono::hours(1));
  ASSERT_NE(bench.Find(Event::WORKER_EVICTED), nullptr);
  EXPECT_EQ(bench.Find(Event::WORKER_EVICTED)->reason(), Event::UNREACHABLE);
}

TEST(Hardship, AWorkerThatStopsReadingPinsOnlyAFewParcels) {
  Bench bench(20 * kParcelElements, {"optimizer.lr=1"});
  bench.Work();
  ASSERT_TRUE(bench.RunUntil([&] { return bench.worker->task_ready(); }));
  EXPECT_EQ(bench.memory.weights().front(), -1);
  EXPECT_EQ(bench.memory.weights().back(), -1);

  int unread = 0;
  bench.tamper = [&](Incarnation /*from*/, Message& message) {
    unread += message.header.has_weights() ? 1 : 0;
    return !message.header.has_weights();
  };
  bench.Work();
  EXPECT_EQ(unread, 8);
}

TEST(Hardship, APublishThatHangsIsReportedWhileTrainingGoesOn) {
  Bench bench(10, {"checkpoint.interval=0.5"});
  bench.Work();
  bench.tamper = [&](Incarnation /*from*/, Message& message) {
    bench.disk_hangs = bench.disk_hangs || message.header.report().shard().save().has_saved();
    return true;
  };
  ASSERT_TRUE(bench.RunUntil([&] {
    bench.Work();
    return bench.Find(Event::CHECKPOINT_FAILED) != nullptr;
  }));
  EXPECT_NE(bench.Find(Event::CHECKPOINT_FAILED)->cause().find("has not answered"),
            std::string::npos);
  EXPECT_GT(bench.shard->parameters()->step(), bench.Find(Event::CHECKPOINT_FAILED)->step());
}

TEST(Hardship, ALeftoverWorkerCannotBringItsWeightsIntoANewRun) {
  Bench bench(10, {});
  bench.Work();
  bench.StartAnotherRun();
  ASSERT_TRUE(bench.RunUntil([&] { return bench.worker->ending().has_value(); }));
  EXPECT_NE(StatusOf(*bench.worker->ending()).message().find("another run"), std::string::npos);
}

TEST(Hardship, TheCoordinatorStaysUntilASupervisorHasHeardTheEnding) {
  Bench bench(10, {"train.steps=1"});
  const auto ask = [&] {
    Incoming request = {.peer = Peer::Caller(77)};
    request.message.header.mutable_status_request();
    bench.coordinator->Receive(bench.now(), std::move(request));
    bench.coordinator->outbox().network.clear();
  };
  ASSERT_TRUE(bench.RunUntil([&] { return bench.worker->task_ready(); }));
  ask();
  bench.Work();
  ASSERT_TRUE(bench.worker->ending() && bench.shard->ending());
  EXPECT_FALSE(bench.coordinator->done());
  ask();
  EXPECT_TRUE(bench.coordinator->done());
}

}  // namespace
}  // namespace pawl
