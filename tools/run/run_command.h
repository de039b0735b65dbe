#ifndef PAWL_TOOLS_RUN_RUN_COMMAND_H_
#define PAWL_TOOLS_RUN_RUN_COMMAND_H_

#include <string>
#include <vector>

namespace pawl {

// `pawl run`. Takes the arguments after "run", and returns the exit status. The process must have
// one thread, and no children.
int RunRunCommand(const std::vector<std::string>& arguments);

}  // namespace pawl

#endif  // PAWL_TOOLS_RUN_RUN_COMMAND_H_
