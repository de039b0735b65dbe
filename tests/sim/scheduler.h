#ifndef PAWL_TESTS_SIM_SCHEDULER_H_
#define PAWL_TESTS_SIM_SCHEDULER_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <tuple>
#include <vector>

#include "common/base/clock.h"
#include "common/base/random.h"

namespace pawl::sim {

// The simulation's clock, and its only source of chance.
class Scheduler {
 public:
  explicit Scheduler(uint64_t seed) : random_(seed) {}

  Time now() const { return now_; }
  Random& random() { return random_; }
  bool Chance(double probability) { return probability > 0 && random_.Uniform() < probability; }
  Duration Seconds(double from, double to) {
    return FromSeconds(from + (to - from) * random_.Uniform());
  }

  // Actions that are due together run in the order in which they were added.
  void After(Duration delay, std::function<void()> action) {
    queue_.push_back({now_ + delay, ++added_, std::move(action)});
    std::ranges::push_heap(queue_, Later);
  }

  bool RunNext() {
    if (queue_.empty()) return false;
    std::ranges::pop_heap(queue_, Later);
    const Entry entry = std::move(queue_.back());
    queue_.pop_back();
    now_ = entry.time;
    entry.action();
    return true;
  }

 private:
  struct Entry {
    Time time;
    uint64_t order;
    std::function<void()> action;
  };
  static constexpr auto Later = [](const Entry& a, const Entry& b) {
    return std::tie(a.time, a.order) > std::tie(b.time, b.order);
  };

  Random random_;
  Time now_;
  uint64_t added_ = 0;
  std::vector<Entry> queue_;
};

}  // namespace pawl::sim

#endif  // PAWL_TESTS_SIM_SCHEDULER_H_
