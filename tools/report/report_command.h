#ifndef PAWL_TOOLS_REPORT_REPORT_COMMAND_H_
#define PAWL_TOOLS_REPORT_REPORT_COMMAND_H_

#include <string>
#include <vector>

namespace pawl {

// `pawl report`. Takes the arguments after "report", and returns the exit status.
int RunReportCommand(const std::vector<std::string>& arguments);

}  // namespace pawl

#endif  // PAWL_TOOLS_REPORT_REPORT_COMMAND_H_
