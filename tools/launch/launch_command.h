#ifndef PAWL_TOOLS_LAUNCH_LAUNCH_COMMAND_H_
#define PAWL_TOOLS_LAUNCH_LAUNCH_COMMAND_H_

#include <string>
#include <vector>

namespace pawl {

// `pawl launch`. Returns the exit status.
int RunLaunchCommand(const std::vector<std::string>& arguments);

}  // namespace pawl

#endif  // PAWL_TOOLS_LAUNCH_LAUNCH_COMMAND_H_
