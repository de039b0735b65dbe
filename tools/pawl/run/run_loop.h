#ifndef PAWL_TOOLS_PAWL_RUN_RUN_LOOP_H_
#define PAWL_TOOLS_PAWL_RUN_RUN_LOOP_H_

#include <memory>
#include <optional>
#include <vector>

#include "common/os/descriptor.h"
#include "common/run_folder/event_log.h"
#include "tools/pawl/run/console.h"
#include "tools/pawl/run/health_file.h"
#include "tools/pawl/run/local_role/commands.h"
#include "tools/pawl/run/policy/process_manager.h"
#include "tools/pawl/run/process/process.h"
#include "tools/pawl/run/process/reaper.h"
#include "tools/pawl/run/progress_bar.h"
#include "tools/pawl/run/record_mirror.h"
#include "tools/pawl/run/status_link.h"

namespace pawl::run {

// Connects a ProcessManager to processes, signals, the network and the terminal.
class RunLoop final : private Host {
 public:
  // There are `events` if shard 0 is a child.
  RunLoop(const proto::Job& job, ChildList child_list, std::vector<Command> commands,
          const Reaper& reaper, Descriptor signals, HealthFile health,
          std::optional<EventLog> events, std::unique_ptr<Transport> transport,
          RecordMirror& mirror);

  // Returns the exit status, once the run is over.
  int Run();

 private:
  Result<int64_t> Start(size_t child) override;
  void Signal(size_t child, int signal) override;
  int64_t GroupOf(int64_t pid) override;
  Location LocateRun() override;
  void ForgetCoordinator() override;
  CoordinatorEvents ReadCoordinatorEvents() override;
  void Record(const proto::Event& event) override;
  void Say(std::string_view line) override;

  bool CoordinatorMayRun() const;
  void Wait();
  void ReadSignals();
  void Suspend();
  void ReadStatuses();
  void ReadChildren();
  void RelayLine(size_t child, int fd, std::string_view line);

  const proto::Job& job_;
  const ChildList child_list_;
  const std::vector<Command> commands_;
  const Reaper& reaper_;
  Descriptor signals_;
  HealthFile health_;
  std::optional<EventLog> events_;
  RecordMirror& mirror_;
  uint64_t coordinator_events_from_ = 0;
  Console console_;
  ProgressBar progress_;
  Transport* lacks_secret_;  // The link's, until the secret can be read.
  StatusLink link_;
  Time next_poll_;
  Duration poll_interval_{};
  std::vector<std::unique_ptr<Process>> processes_;  // Null for a child that is not running.
  std::unique_ptr<ProcessManager> manager_;
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_RUN_LOOP_H_
