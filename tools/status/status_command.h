#ifndef PAWL_TOOLS_STATUS_STATUS_COMMAND_H_
#define PAWL_TOOLS_STATUS_STATUS_COMMAND_H_

#include <string>
#include <vector>

namespace pawl {

// `pawl status`. Returns the exit status.
int RunStatusCommand(const std::vector<std::string>& arguments);

}  // namespace pawl

#endif  // PAWL_TOOLS_STATUS_STATUS_COMMAND_H_
