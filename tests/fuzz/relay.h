#ifndef PAWL_TESTS_FUZZ_RELAY_H_
#define PAWL_TESTS_FUZZ_RELAY_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/protocol/machine.h"
#include "ps/coordinator/coordinator.h"
#include "ps/shard/shard.h"
#include "tests/support/fake_disk.h"
#include "worker/client/session.h"

namespace pawl::fuzz {

// A real coordinator, shards and workers, joined by one queue that the caller may tamper with.
// Unlike in the simulator, nothing is random: a small change to the input changes little.
class Relay {
 public:
  // What is wrong with a node, until it is restarted or cured.
  enum class Flaw { kNone, kMute, kDeaf, kStuck, kNaN, kSparse, kError, kLeave, kCount };

  // Nodes are numbered: the coordinator, the shards, their twins, the workers.
  struct Packet {
    size_t to = 0;
    Incoming incoming;
  };

  Relay(const proto::Job& job, proto::ModelSpec model, uint64_t parcel_elements);

  size_t nodes() const { return nodes_.size(); }
  Incarnation incarnation(size_t node) const { return nodes_[node].id; }
  std::deque<Packet>& queue() { return queue_; }
  FakeDisk& disk() { return disk_; }
  // Counts the inputs of all machines.
  uint64_t inputs() const { return inputs_; }
  bool finished() const { return finished_; }
  bool over() const { return nodes_[0].ended(); }

  // Delivers the first packet, or else runs the first disk job, or else ticks.
  void Step();
  void Deliver(Packet packet);
  // Lets a beat pass, and replaces the members that have ended.
  void Tick();
  void Restart(size_t node);
  void RequestStop(size_t node);
  void SetFlaw(size_t node, Flaw flaw) { nodes_[node].flaw = flaw; }
  void SetDiskHangs(bool hangs) { disk_hangs_ = hangs; }

 private:
  struct Node {
    Incarnation id = 0;
    std::string address;
    std::unique_ptr<WorkerMemory> memory;
    std::unique_ptr<Machine> machine;
    // One of these is the machine.
    Coordinator* coordinator = nullptr;
    Shard* shard = nullptr;
    Session* session = nullptr;
    const Task* task = nullptr;
    std::map<Link, std::string> dialled;
    Flaw flaw = Flaw::kNone;
    bool left = false;

    bool ended() const;
  };

  size_t seats() const { return size_t{job_.cluster().shards()} * job_.cluster().replicas(); }
  void Start(size_t index);
  void AfterInput(size_t index);
  void Work(Node& worker);
  void Compute(Node& worker, const Task& task);
  void Route(const Node& from, Outbox::Send send);

  const proto::Job job_;
  const proto::ModelSpec model_;
  const uint64_t parcel_elements_;
  FakeDisk disk_;
  std::vector<Node> nodes_;
  std::deque<Packet> queue_;
  std::deque<std::pair<size_t, DiskJob>> disk_jobs_;
  Time now_;
  Incarnation last_incarnation_ = 0;
  uint64_t inputs_ = 0;
  bool disk_hangs_ = false;
  bool finished_ = false;
};

}  // namespace pawl::fuzz

#endif  // PAWL_TESTS_FUZZ_RELAY_H_
