#ifndef PAWL_TOOLS_PAWL_RUN_POLICY_COORDINATOR_EVENTS_H_
#define PAWL_TOOLS_PAWL_RUN_POLICY_COORDINATOR_EVENTS_H_

#include <cstdint>
#include <string>

#include "common/os/file_system.h"

namespace pawl::run {

// What one life of shard 0 put in events.jsonl. Unlike a status it cannot be missed, although a
// coordinator may start and end between two requests.
struct CoordinatorEvents {
  // Where the next event will start.
  static uint64_t EndOfLog(const Path& run_dir);
  // What cannot be read counts as not logged.
  static CoordinatorEvents Read(const Path& run_dir, uint64_t from);

  bool has_checkpoint = false;  // It saved or loaded one, or took over a run that has one.
  bool reported_own_loss = false;
  std::string reported_failure;  // The cause in its run_failed event.
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_POLICY_COORDINATOR_EVENTS_H_
