#ifndef PAWL_TOOLS_PAWL_REPORT_RUN_CLOCK_H_
#define PAWL_TOOLS_PAWL_REPORT_RUN_CLOCK_H_

#include <optional>

namespace pawl::report {

// Turns the events' wall-clock times into running time, which starts at 0, never goes back, and
// leaves out what would squeeze the run into a corner of its charts.
class RunClock {
 public:
  // What is known of the time before an event.
  enum class Before { kRunning, kRestarting, kEnded };

  // Returns the wall-clock seconds that it left out: negative if that clock went back.
  double Advance(double unix_seconds, Before before);
  // The last event was a step. Their spacing tells a slow run from a paused one.
  void OnStep();

  double now_s() const { return now_s_; }

 private:
  double now_s_ = 0;
  std::optional<double> last_unix_s_;
  std::optional<double> step_unix_s_;
  std::optional<double> step_spacing_s_;
};

}  // namespace pawl::report

#endif  // PAWL_TOOLS_PAWL_REPORT_RUN_CLOCK_H_
