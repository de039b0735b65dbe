#ifndef PAWL_TOOLS_PAWL_RUN_PROCESS_REAPER_H_
#define PAWL_TOOLS_PAWL_RUN_PROCESS_REAPER_H_

#include <sys/types.h>

#include <memory>

#include "common/base/status.h"
#include "common/os/descriptor.h"

namespace pawl::run {

// A small process that kills the process groups it watches as soon as this one is gone, however it
// went. PR_SET_PDEATHSIG alone would miss grandchildren.
class Reaper {
 public:
  // It inherits what is open, so call this before taking a lock, and before starting a thread.
  static Result<std::unique_ptr<Reaper>> Start();

  Reaper(pid_t pid, Descriptor pipe) : pid_(pid), pipe_(std::move(pipe)) {}
  Reaper(const Reaper&) = delete;
  Reaper& operator=(const Reaper&) = delete;
  // Dismisses it, without any killing.
  ~Reaper();

  // Safe between fork and exec.
  void Watch(pid_t group) const { Tell(group); }
  // Before the group's number can be used again.
  void Forget(pid_t group) const { Tell(-group); }

 private:
  void Tell(pid_t word) const;

  pid_t pid_;
  Descriptor pipe_;
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_PROCESS_REAPER_H_
