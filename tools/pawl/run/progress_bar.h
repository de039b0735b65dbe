#ifndef PAWL_TOOLS_PAWL_RUN_PROGRESS_BAR_H_
#define PAWL_TOOLS_PAWL_RUN_PROGRESS_BAR_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/clock.h"
#include "proto/wire.pb.h"

namespace pawl::run {

// Turns statuses into a progress bar.
class ProgressBar {
 public:
  void OnStatus(Time now, const proto::RunStatus& status);

  // One line of ASCII, at most `columns` wide.
  std::string Render(Time now, size_t columns) const;

 private:
  // When a step was first seen.
  struct Sample {
    Time time;
    uint64_t step = 0;
  };

  std::optional<double> StepsPerSecond() const;
  std::string Outlook(Time now) const;

  proto::RunStatus status_;
  std::optional<Time> answered_at_;
  std::deque<Sample> samples_;  // Rising.
};

// Whether this is DescribeEvent's line for a step, which the bar stands in for.
bool IsStepLine(std::string_view line);

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_PROGRESS_BAR_H_
