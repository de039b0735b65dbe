#ifndef PAWL_PS_COORDINATOR_ROUNDS_STEP_TIMES_H_
#define PAWL_PS_COORDINATOR_ROUNDS_STEP_TIMES_H_

#include <cstdint>
#include <deque>
#include <optional>

#include "common/base/clock.h"
#include "proto/events.pb.h"

namespace pawl {

// How fast steps come, and where the workers' time in them goes.
class StepTimes {
 public:
  // Training begins, or goes on after an evaluation.
  void Resume(Time now);
  // A training task that was in its worker's hands for `held`.
  void OnTask(Duration held, const proto::TaskResult& result);
  // `workers` could have had a part in the step.
  void OnCommit(Time now, size_t workers);

  // Sets the parts of the mean step since the last call, which add up to its length.
  void Describe(proto::Event& event);
  // Over about the last ten seconds, and at least the last two steps.
  std::optional<double> StepsPerSecond() const;

 private:
  // In seconds.
  struct Totals {
    double pull = 0;
    double compute = 0;
    double push = 0;
    double steps = 0;
    double available = 0;  // The steps' lengths, once for each worker.
    uint64_t count = 0;
  };
  struct Mark {
    Time time;
    uint64_t commits = 0;
  };

  Totals totals_;
  Mark latest_;
  std::deque<Mark> marks_;  // At least a second apart.
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_ROUNDS_STEP_TIMES_H_
