#ifndef PAWL_COMMON_SHELL_SHELL_H_
#define PAWL_COMMON_SHELL_SHELL_H_

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "common/os/lane.h"
#include "common/protocol/machine.h"
#include "common/transport/transport.h"

namespace pawl {

// Connects a machine to the real network, disk and clock. Both must outlive it.
class Shell {
 public:
  using Log = std::function<void(Outbox::LogEntry)>;

  Shell(Machine& machine, Transport& transport, Log log);
  ~Shell();

  // Carries out the machine's actions, waits a fraction of a beat at most for input, delivers it,
  // and carries out what follows. Returns whether the machine was given a Tick.
  bool Turn(bool wait = true);

  void Flush();

 private:
  struct Finished;

  void Start(DiskJob job);

  Machine& machine_;
  Transport& transport_;
  Log log_;
  Duration tick_period_;
  Time next_tick_;
  std::vector<Incoming> arrived_;
  std::shared_ptr<Finished> finished_;
  std::map<int, Lane> lanes_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_SHELL_SHELL_H_
