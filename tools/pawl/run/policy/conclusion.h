#ifndef PAWL_TOOLS_PAWL_RUN_POLICY_CONCLUSION_H_
#define PAWL_TOOLS_PAWL_RUN_POLICY_CONCLUSION_H_

#include <optional>
#include <string>
#include <vector>

#include "tools/pawl/run/policy/coordinator_events.h"
#include "tools/pawl/run/policy/departure.h"

namespace pawl::run {

// A failure that the supervisor found, and stopped the run for.
struct Fault {
  static Fault Of(const Departure& culprit, int exit_status);

  int exit_status = 0;
  std::string cause;
  Departure culprit;
};

// All that is known about how a run ended.
struct Evidence {
  int stop_signal = 0;  // The first that the supervisor got.
  std::optional<Fault> fault;
  Departure coordinator;
  CoordinatorEvents logged;
  bool had_checkpoint = false;  // In any life of shard 0.
  // The children that ended with the run, in order.
  std::vector<Departure> others;
  // A worker that was not restarted, and left fewer than min_workers.
  std::optional<Departure> missed_worker;
};

struct Conclusion {
  int exit_status = 0;
  // The last lines of standard error. A failure's end with "error: " and the root cause.
  std::vector<std::string> lines;
  // The cause for a run_failed event, if the coordinator has not written one for it.
  std::string unreported_cause;
};

Conclusion ReportFailure(const Fault& root, std::vector<Departure> consequences);
// With a warning for each of the others that failed all the same.
Conclusion ReportFinish(const std::vector<Departure>& others);

// Picks the root cause, and lists the rest as its consequences.
Conclusion Conclude(const Evidence& evidence);

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_POLICY_CONCLUSION_H_
