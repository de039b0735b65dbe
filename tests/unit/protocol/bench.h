#ifndef PAWL_TESTS_UNIT_PROTOCOL_BENCH_H_
#define PAWL_TESTS_UNIT_PROTOCOL_BENCH_H_

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ps/coordinator/coordinator.h"
#include "ps/shard/shard.h"
#include "tests/support/fake_disk.h"
#include "worker/client/session.h"

namespace pawl {

// A coordinator, one shard and one worker, whose messages a test can see and change on their way.
class Bench {
 public:
  static constexpr Incarnation kCoordinator = 1;
  static constexpr Incarnation kShard = 2;
  static constexpr Incarnation kWorker = 3;

  // `overrides` go on top of a job with one slice and short timeouts.
  Bench(uint64_t elements, std::vector<std::string> overrides,
        const std::string& sharing_group = {}, bool with_table = false);

  // Lets one beat pass, and delivers all that follows, until the worker has a task in hand.
  void Beat();
  // Beats until the condition holds, for a simulated minute at most. Returns whether it does.
  bool RunUntil(const std::function<bool()>& condition);
  // Takes a task, and pushes a gradient of ones.
  void Work();
  // The latest event of this kind, or null.
  const proto::Event* Find(proto::Event::Kind kind) const;

  // Hands the worker a message from the shard.
  void DeliverToWorker(Message message);
  // Replaces the coordinator with that of a new run.
  void StartAnotherRun();
  Time now() const { return now_; }

  // Returns false to drop the message.
  std::function<bool(Incarnation from, Message& message)> tamper;
  bool disk_hangs = false;  // The coordinator's disk jobs then never end.
  std::string notes;
  WorkerMemory memory;
  FakeDisk disk;
  std::unique_ptr<Coordinator> coordinator;
  std::unique_ptr<Shard> shard;
  std::unique_ptr<Session> worker;

 private:
  void Settle();
  bool Relay(Incarnation from);
  Machine& MachineOf(Incarnation id);

  proto::Job job_;
  FakeDisk other_disk_;
  Time now_;
  std::deque<proto::Event> events_;
};

}  // namespace pawl

#endif  // PAWL_TESTS_UNIT_PROTOCOL_BENCH_H_
