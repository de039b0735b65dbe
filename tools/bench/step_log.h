#ifndef PAWL_TOOLS_BENCH_STEP_LOG_H_
#define PAWL_TOOLS_BENCH_STEP_LOG_H_

#include <fmt/ranges.h>

#include <fmt/format.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <string>
#include <vector>

#include "common/base/clock.h"

namespace pawl::bench {

// A worker's own times of its steps.
class StepLog {
 public:
  // When the worker holds a step's weights. It ends the step before.
  void BeginStep() {
    const Time now = Now();
    if (last_) {
      seconds_.push_back(ToSeconds(now - *last_));
    } else {
      began_ = ToSeconds(std::chrono::system_clock::now().time_since_epoch());
    }
    last_ = now;
  }

  // One line of JSON, in one write, since workers may share the stream.
  void Print(uint64_t checked, uint64_t wrong, bool shared_memory) const {
    const std::string line = fmt::format(
        R"({{"began": {}, "seconds": [{}], "checked": {}, "wrong": {}, "shared_memory": {}}})"
        "\n",
        began_, fmt::join(seconds_, ", "), checked, wrong, shared_memory);
    std::setvbuf(stdout, nullptr, _IONBF, 0);
    std::fputs(line.c_str(), stdout);
  }

 private:
  double began_ = 0;  // Unix seconds, as in the events.
  std::optional<Time> last_;
  std::vector<double> seconds_;
};

}  // namespace pawl::bench

#endif  // PAWL_TOOLS_BENCH_STEP_LOG_H_
