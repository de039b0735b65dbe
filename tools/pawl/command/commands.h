#ifndef PAWL_TOOLS_PAWL_COMMAND_COMMANDS_H_
#define PAWL_TOOLS_PAWL_COMMAND_COMMANDS_H_

#include <string>
#include <vector>

// The commands of `pawl`, each in a folder of its own but for `eval`, which is with `predict`. They
// return the exit status.
namespace pawl {

int RunRunCommand(const std::vector<std::string>& arguments);
int RunStatusCommand(const std::vector<std::string>& arguments);
int RunReportCommand(const std::vector<std::string>& arguments);
int RunLaunchCommand(const std::vector<std::string>& arguments);
int RunPredictCommand(const std::vector<std::string>& arguments);
int RunEvalCommand(const std::vector<std::string>& arguments);
int RunCkptCommand(const std::vector<std::string>& arguments);

}  // namespace pawl

#endif  // PAWL_TOOLS_PAWL_COMMAND_COMMANDS_H_
