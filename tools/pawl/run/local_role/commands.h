#ifndef PAWL_TOOLS_PAWL_RUN_LOCAL_ROLE_COMMANDS_H_
#define PAWL_TOOLS_PAWL_RUN_LOCAL_ROLE_COMMANDS_H_

#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/job/job.h"
#include "common/os/file_system.h"
#include "tools/pawl/run/local_role/local_role.h"

namespace pawl::run {

struct Command {
  Path program;                          // Absolute.
  std::vector<std::string> arguments;    // Its own name first.
  std::vector<std::string> environment;  // "NAME=value"
  Path folder;                           // Empty: the current one.
  // What to exit with if the program cannot be executed.
  int failure_status = 126;
};

// The command of each child, in the list's order. `programs` is the folder of ps_server and
// worker. kBadInput if the job gives its workers nothing that they can run.
Result<std::vector<Command>> MakeCommands(const LoadedJob& job, const JobSource& source,
                                          const LocalRole& role, const Path& programs);

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_LOCAL_ROLE_COMMANDS_H_
