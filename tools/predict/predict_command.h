#ifndef PAWL_TOOLS_PREDICT_PREDICT_COMMAND_H_
#define PAWL_TOOLS_PREDICT_PREDICT_COMMAND_H_

#include <string>
#include <vector>

namespace pawl {

// `pawl predict`. Takes the arguments after "predict", and returns the exit status.
int RunPredictCommand(const std::vector<std::string>& arguments);

}  // namespace pawl

#endif  // PAWL_TOOLS_PREDICT_PREDICT_COMMAND_H_
