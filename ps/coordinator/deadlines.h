#ifndef PAWL_PS_COORDINATOR_DEADLINES_H_
#define PAWL_PS_COORDINATOR_DEADLINES_H_

#include <optional>
#include <string>
#include <vector>

#include "ps/coordinator/run_view.h"

namespace pawl {

// Finds members that answer, but do not do as they are told. The Roster finds those that are
// silent.
class Deadlines {
 public:
  explicit Deadlines(const RunView& run) : run_(run) {}

  void OnStepBegan(Time now) { step_began_ = now; }
  // Warns once of each task that is late, and names the workers whose time is up.
  std::vector<Verdict> CheckTasks(Time now, TaskBoard& board, Outbox& outbox) const;
  std::optional<Verdict> CheckShards(Time now);

 private:
  std::string DescribeTask(Time now, const Member& worker, const Assignment& assignment) const;

  const RunView& run_;
  Time step_began_;
  // The next barrier may be reached between two checks, so this tells them apart within a step.
  uint32_t attempt_ = 0;
  std::optional<Time> barrier_since_;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_DEADLINES_H_
