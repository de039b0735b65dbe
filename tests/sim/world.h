#ifndef PAWL_TESTS_SIM_WORLD_H_
#define PAWL_TESTS_SIM_WORLD_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "common/protocol/machine.h"
#include "tests/sim/referee.h"
#include "tests/sim/scheduler.h"
#include "tests/support/fake_disk.h"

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
  struct Conditions {
    double loss = 0;
    double duplication = 0;
    double late = 0;  // The share of messages that others overtake, some by seconds.
    double slowest_disk_seconds = 0.01;
    // One-way cuts, by the names of the processes.
    std::multiset<std::pair<std::string, std::string>> cuts;
  };

  World(Scheduler& scheduler, Referee& referee) : scheduler_(scheduler), referee_(referee) {}

  FakeDisk& disk() { return disk_; }
  Conditions& conditions() { return conditions_; }

  // Processes and nodes live as long as the world.
  Process& Spawn(std::string name, std::string host);
  Node& Add(Process& process, std::unique_ptr<Machine> machine, Peer identity,
            const std::string& listen_address = "");
  // With `noticed`, its connections are seen to close, as when its host lives on.
  void Kill(Process& process, bool noticed);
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
  void Carry(const Node& from, const Node& to, std::function<void()> arrive);
  void Deliver(Node& to, Incoming incoming);
  void RunOnDisk(Node& node, const DiskJob& job);

  Scheduler& scheduler_;
  Referee& referee_;
  FakeDisk disk_;
  Conditions conditions_;
  std::deque<Process> processes_;
  std::map<std::string, Node*> listeners_;
  uint64_t connections_ = 0;
};

}  // namespace pawl::sim

#endif  // PAWL_TESTS_SIM_WORLD_H_
