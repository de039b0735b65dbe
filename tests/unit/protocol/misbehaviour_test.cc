// Peers that no build of Pawl would be, so that real processes cannot show them.

#include <gtest/gtest.h>

#include "common/base/limits.h"
#include "common/protocol/endings.h"
#include "tests/unit/protocol/bench.h"

namespace pawl {
namespace {

using proto::Event;

bool Mentions(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

struct ShardFault {
  const char* name;
  std::function<bool(proto::Envelope&)> change;
};

bool ChangeReport(proto::Envelope& header, const std::function<void(proto::ShardReport&)>& change) {
  if (header.has_report()) change(*header.mutable_report()->mutable_shard());
  return true;
}

TEST(Misbehaviour, AShardThatAnswersButDoesNotServeIsLost) {
  using Report = proto::ShardReport;
  const std::vector<ShardFault> faults = {
      {"no fields", [](auto& h) { return ChangeReport(h, [](Report& r) { r.Clear(); }); }},
      {"no step", [](auto& h) { return ChangeReport(h, [](Report& r) { r.clear_step(); }); }},
      {"never ready", [](auto& h) { return ChangeReport(h, [](Report& r) { r.clear_ready(); }); }},
      {"no norms",
       [](auto& h) {
         return ChangeReport(h, [](Report& r) { r.mutable_ready()->clear_squared_norms(); });
       }},
      {"an unknown state",
       [](auto& h) {
         return ChangeReport(h, [](Report& r) {
           r.clear_state();
           ASSERT_TRUE(r.MergeFromString("\x08\x63"));
         });
       }},
      {"a dead data socket", [](auto& h) { return h.has_report(); }},
  };
  for (const ShardFault& fault : faults) {
    SCOPED_TRACE(fault.name);
    Bench bench(10, {});
    bench.Work();
    bench.tamper = [&](Incarnation from, Message& message) {
      return from != Bench::kShard || fault.change(message.header);
    };
    bench.Work();
    ASSERT_TRUE(bench.RunUntil([&] { return bench.Find(Event::SHARD_LOST) != nullptr; }));
    EXPECT_EQ(bench.Find(Event::SHARD_LOST)->reason(), Event::STALLED);
    EXPECT_EQ(bench.Find(Event::WORKER_EVICTED), nullptr);
    EXPECT_EQ(StatusOf(*bench.shard->ending()).code(), Status::Code::kDismissed);
  }
}

TEST(Misbehaviour, AWorkerThatDoesNotFitIsRefusedWithTheReasonOnBothSides) {
  const std::vector<std::pair<std::string, std::function<void(proto::Hello&)>>> cases = {
      {"protocol version is 2 in the run and 1",
       [](auto& hello) { hello.set_protocol_version(1); }},
      {"another run", [](auto& hello) { hello.set_run_id("other"); }},
      {"a name has 1 to", [](auto& hello) { hello.set_name(std::string(kMaxNameBytes + 1, 'x')); }},
      {"more than 68719476736 values",
       [](auto& hello) {
         hello.mutable_model()->mutable_tensors(0)->add_shape(uint64_t{1} << 62);
       }},
      {"the limit is 262144",
       [](auto& hello) {
         for (uint64_t i = 0; i < kMaxTensors; ++i) hello.mutable_model()->add_tensors();
       }},
  };
  for (const auto& test_case : cases) {
    const std::string& reason = test_case.first;
    Bench bench(10, {});
    bench.tamper = [&](Incarnation from, Message& message) {
      if (from == Bench::kWorker)
        test_case.second(*message.header.mutable_report()->mutable_hello());
      return true;
    };
    ASSERT_TRUE(bench.RunUntil([&] { return bench.worker->ending().has_value(); }));
    EXPECT_PRED2(Mentions, StatusOf(*bench.worker->ending()).message(), reason);
    EXPECT_PRED2(Mentions, bench.notes, reason);
    EXPECT_EQ(bench.Find(Event::WORKER_JOINED), nullptr);
    EXPECT_EQ(bench.Find(Event::RUN_FAILED), nullptr);
  }
}

TEST(Misbehaviour, APushThatDoesNotFitIsDroppedAndChangesNothing) {
  const std::vector<std::function<void(Message&)>> changes = {
      [](Message& m) { m.header.mutable_push()->set_parcels(0, 7); },
      [](Message& m) { m.header.mutable_push()->set_index(1); },
      [](Message& m) { m.header.mutable_push()->set_level(64); },
      [](Message& m) { m.header.mutable_push()->add_absent_chunks(3); },
      [](Message& m) { m.header.mutable_push()->add_parcels(0); },
      [](Message& m) { m.header.mutable_push()->set_share(NAN); },
      [](Message& m) { m.header.mutable_push()->mutable_segment(); },
      [](Message& m) { m.payload = Buffer::Zeros(9); },
  };
  for (const auto& change : changes) {
    Bench bench(10, {"optimizer.lr=0.5"});
    bench.Work();
    bool changed = false;
    bench.tamper = [&](Incarnation /*from*/, Message& message) {
      if (message.header.has_push() && !std::exchange(changed, true)) change(message);
      return true;
    };
    bench.Work();
    EXPECT_PRED2(Mentions, bench.notes, "dropped a push that does not fit the model (1 so far)");
    ASSERT_TRUE(bench.RunUntil([&] { return bench.worker->task_ready(); }));
    EXPECT_EQ(std::ranges::count(bench.memory.weights(), -1), 10);
  }
}

}  // namespace
}  // namespace pawl
