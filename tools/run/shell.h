#ifndef PAWL_TOOLS_RUN_SHELL_H_
#define PAWL_TOOLS_RUN_SHELL_H_

#include <memory>
#include <vector>

#include "common/descriptor.h"
#include "common/event_log.h"
#include "tools/run/commands.h"
#include "tools/run/console.h"
#include "tools/run/process.h"
#include "tools/run/progress.h"
#include "tools/run/reaper.h"
#include "tools/run/status_link.h"
#include "tools/run/supervisor.h"

namespace pawl::run {

// Blocks the signals that a Shell handles, and returns the descriptor that they arrive on.
Result<Descriptor> DivertSignals();

// Connects a Supervisor to processes, signals, the network and the terminal.
class Shell final : private Host {
 public:
  Shell(const proto::Job& job, std::vector<Command> commands, const Reaper& reaper,
        Descriptor signals, EventLog events, std::unique_ptr<Transport> transport);

  // Returns the exit status, once the run is over.
  int Run();

 private:
  Result<int64_t> Start(size_t child) override;
  void Signal(size_t child, int signal) override;
  int64_t GroupOf(int64_t pid) override;
  void ForgetCoordinator() override;
  CoordinatorEvents ReadCoordinatorEvents() override;
  void Record(const proto::Event& event) override;
  void Say(std::string_view line) override;

  void Wait();
  void ReadSignals();
  void Suspend();
  void ReadStatuses();
  void ReadChildren();
  void RelayLine(size_t child, int fd, std::string_view line);

  const proto::Job& job_;
  const Roster roster_;
  const std::vector<Command> commands_;
  const Reaper& reaper_;
  Descriptor signals_;
  EventLog events_;
  uint64_t coordinator_events_from_ = 0;
  Console console_;
  Progress progress_;
  StatusLink link_;
  std::vector<std::unique_ptr<Process>> processes_;  // Null for a child that is not running.
  Supervisor supervisor_;
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_RUN_SHELL_H_
