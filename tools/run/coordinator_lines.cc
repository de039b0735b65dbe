#include "tools/run/coordinator_lines.h"

namespace pawl::run {

void CoordinatorLines::Hear(std::string_view line) {
  constexpr std::string_view kFailurePrefix = "run failed: ";
  if (line.starts_with(kFailurePrefix)) reported_failure = line.substr(kFailurePrefix.size());
  if (line.starts_with("checkpoint at step ") || line.starts_with("resumed from the checkpoint")) {
    has_checkpoint = true;
  }
  if (line.starts_with("shard 0 lost (")) reported_own_loss = true;
  if (line.starts_with("shard 0 joined (")) reported_own_loss = false;
}

bool IsStepLine(std::string_view line) {
  constexpr std::string_view kPrefix = "step ";
  if (!line.starts_with(kPrefix)) return false;
  const size_t after_number = line.find_first_not_of("0123456789", kPrefix.size());
  return after_number != line.npos && line.substr(after_number).starts_with("  loss ");
}

}  // namespace pawl::run
