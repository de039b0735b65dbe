#ifndef PAWL_TOOLS_RUN_COORDINATOR_LINES_H_
#define PAWL_TOOLS_RUN_COORDINATOR_LINES_H_

#include <string>
#include <string_view>

// Reads back the lines of DescribeEvent. Unlike a status, they are never missed: a coordinator may
// start and end between two requests.
namespace pawl::run {

// What one life of shard 0 has said.
struct CoordinatorLines {
  void Hear(std::string_view line);

  bool has_checkpoint = false;  // It saved or loaded one.
  bool reported_own_loss = false;
  std::string reported_failure;  // The cause in its run_failed event.
};

// Whether this is a `step` event, which the progress bar stands in for.
bool IsStepLine(std::string_view line);

}  // namespace pawl::run

#endif  // PAWL_TOOLS_RUN_COORDINATOR_LINES_H_
