#ifndef PAWL_TOOLS_PAWL_RUN_PROCESS_PROCESS_H_
#define PAWL_TOOLS_PAWL_RUN_PROCESS_PROCESS_H_

#include <poll.h>
#include <sys/types.h>

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/os/descriptor.h"
#include "tools/pawl/run/local_role/commands.h"
#include "tools/pawl/run/policy/departure.h"
#include "tools/pawl/run/process/line_splitter.h"
#include "tools/pawl/run/process/memory_kills.h"
#include "tools/pawl/run/process/reaper.h"

namespace pawl::run {

// A child that leads a process group of its own. The group outlives neither the child, nor this
// object, nor this process. No call waits.
class Process {
 public:
  // `fd` is the child's: standard output or standard error.
  using LineSink = std::function<void(int fd, std::string_view line)>;

  // From the main thread, whose end is what kills the child.
  static Result<std::unique_ptr<Process>> Start(const Command& command, const Reaper& reaper,
                                                LineSink sink);

  Process(const Reaper& reaper, LineSink sink) : reaper_(reaper), sink_(std::move(sink)) {}
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  void Signal(int signal) const;

  // Appends what to poll for output.
  void Watch(std::vector<pollfd>& fds) const;
  // Passes on the whole lines that have arrived.
  void Relay();

  // Whether it is stopped, as by SIGSTOP, if that has changed since the last call.
  std::optional<bool> TakePauseChange();
  bool paused() const { return paused_; }
  // Once it has ended. Its last output is passed on first.
  std::optional<Exit> TakeExit();

 private:
  struct Stream {
    int child_fd = 0;
    Descriptor pipe;
    LineSplitter lines;
  };

  void Read(Stream& stream, bool last);

  const Reaper& reaper_;
  LineSink sink_;
  pid_t pid_ = 0;  // 0 once it has been waited for.
  bool paused_ = false;
  MemoryKills memory_kills_;
  std::array<Stream, 2> streams_ = {Stream{STDOUT_FILENO}, Stream{STDERR_FILENO}};
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_PROCESS_PROCESS_H_
