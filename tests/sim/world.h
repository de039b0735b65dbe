#ifndef PAWL_TESTS_SIM_WORLD_H_
#define PAWL_TESTS_SIM_WORLD_H_

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/protocol/machine.h"
#include "tests/sim/referee.h"
#include "tests/sim/scheduler.h"
#include "tests/support/fake_disk.h"
#include "tests/support/fake_store.h"

namespace pawl::sim {

struct Process;

// A machine inside a process, with what a shell and a transport would keep for it.
struct Node {
  Process* process = nullptr;
  std::unique_ptr<Machine> machine;  // Null once the process is dead.
  Peer identity;                     // As listeners see it.
  std::function<void()> before_tick;
  // After each input, with the generation of a push.
  std::function<void(const proto::Generation*)> after_input;

  struct Connection {
    std::string address;
    uint64_t serial = 0;
    std::optional<Time> ready;       // When its handshake ends. The first message starts that.
    std::array<Time, 2> busy_until;  // Towards the listener, and back.
    bool broken = false;             // By an outage. Only a new connection helps.
  };
  struct Caller {
    Node* node = nullptr;
    Link link = 0;
    uint64_t serial = 0;
  };
  std::string address;
  std::map<Link, Connection> connections;
  std::map<Peer, Caller> callers;
  std::map<int, Time> lanes_busy_until;

  bool busy = false;  // A worker that computes takes no input.
  std::deque<std::function<void()>> backlog;
};

struct Process {
  std::string name;
  std::string host;
  bool alive = true;
  int pauses = 0;
  bool dies_on_disk = false;  // Somewhere within its next disk job.
  std::function<void()> on_death;
  std::vector<std::unique_ptr<Node>> nodes;
};

// The fake network and disk that join the simulated processes.
class World {
 public:
  // The link between one host and all the others.
  struct FarLink {
    std::string host;
    Duration round_trip{};
    Time down_until;
    Time congested_until;  // Payloads crawl until then, and small messages pass.
  };

  struct Conditions {
    double loss = 0;
    double duplication = 0;
    double late = 0;  // The share of messages that others overtake, some by seconds.
    double slowest_disk_seconds = 0.01;
    // One-way cuts, by the names of the processes.
    std::multiset<std::pair<std::string, std::string>> cuts;
    std::optional<FarLink> far_link;
  };

  World(Scheduler& scheduler, Referee& referee) : scheduler_(scheduler), referee_(referee) {}

  FakeDisk& disk() { return disk_; }
  // The store as it is, and as the processes reach it.
  MemoryStore& objects() { return objects_; }
  FaultyStore& store() { return store_; }
  Conditions& conditions() { return conditions_; }
  // Such a fault waits for a disk job, so it may strike long after the others have healed.
  Time last_death_on_disk() const { return last_death_on_disk_; }
  const std::deque<Process>& processes() const { return processes_; }

  // Processes and nodes live as long as the world.
  Process& Spawn(std::string name, std::string host);
  Node& Add(Process& process, std::unique_ptr<Machine> machine, Peer identity,
            const std::string& listen_address = "");
  // With `noticed`, its connections are seen to close, as when its host lives on.
  void Kill(Process& process, bool noticed);
  // Resets every connection over the far link. Both ends see it, and the caller connects again.
  void ResetFarLink();
  void Pause(Process& process) { ++process.pauses; }
  void Resume(Process& process);

  // Runs an input on the node's thread, once that is free, and carries out what comes of it.
  void Input(Node& node, std::function<void()> input);
  void SetBusy(Node& node, bool busy);

 private:
  void Tick(Node& node);
  void Drain(Node& node);
  void Flush(Node& node, const proto::Generation* pushed = nullptr);
  void Send(Node& from, Outbox::Send send);
  bool CrossesFarLink(const Node& one, const Node& other) const;
  // Takes a message over the caller's connection to `listener`, or back.
  void Travel(const Node::Caller& caller, const Node& listener, bool back, bool bulk,
              std::function<void()> arrive);
  // Tells the caller `news` at each period, for as long as it keeps that connection.
  void TellUntil(const Node::Caller& caller, Incoming::Kind news, Time from, Time until,
                 Duration period);
  void Carry(const Node& from, const Node& to, std::function<void()> arrive);
  void Deliver(Node& to, Incoming incoming);
  void RunOnDisk(Node& node, const DiskJob& job);

  Scheduler& scheduler_;
  Referee& referee_;
  FakeDisk disk_;
  MemoryStore objects_;
  FaultyStore store_{objects_, 0};
  Conditions conditions_;
  std::deque<Process> processes_;
  Time last_death_on_disk_;
  std::map<std::string, Node*> listeners_;
  uint64_t connections_ = 0;
};

}  // namespace pawl::sim

#endif  // PAWL_TESTS_SIM_WORLD_H_
