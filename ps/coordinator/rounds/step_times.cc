#include "ps/coordinator/rounds/step_times.h"

#include <algorithm>
#include <utility>

namespace pawl {

void StepTimes::Resume(Time now) {
  latest_.time = now;
  marks_ = {latest_};
}

void StepTimes::OnTask(Duration held, const proto::TaskResult& result) {
  double rest = ToSeconds(held);
  const auto take = [&](double reported) {
    const double part = reported > 0 ? std::min(reported, rest) : 0;
    rest -= part;
    return part;
  };
  totals_.pull += take(result.pull_seconds());
  totals_.push += take(result.push_seconds());
  take(result.turn_seconds());
  totals_.compute += rest;
}

void StepTimes::OnCommit(Time now, size_t workers) {
  const double length = ToSeconds(now - latest_.time);
  totals_.steps += length;
  totals_.available += length * static_cast<double>(workers);
  ++totals_.count;
  latest_ = {now, latest_.commits + 1};
  if (marks_.empty() || now - marks_.back().time >= std::chrono::seconds(1))
    marks_.push_back(latest_);
  while (marks_.size() > 3 && now - marks_[1].time >= std::chrono::seconds(10)) marks_.pop_front();
}

void StepTimes::Describe(proto::Event& event) {
  const Totals totals = std::exchange(totals_, {});
  const double busy = totals.pull + totals.compute + totals.push;
  // In async mode a task may have begun before these steps did.
  const double whole = std::max(totals.available, busy);
  const double scale =
      whole > 0 ? 1e3 * totals.steps / static_cast<double>(totals.count) / whole : 0;
  event.set_pull_ms(totals.pull * scale);
  event.set_compute_ms(totals.compute * scale);
  event.set_push_ms(totals.push * scale);
  event.set_barrier_ms((whole - busy) * scale);
}

std::optional<double> StepTimes::StepsPerSecond() const {
  if (marks_.empty() || latest_.time <= marks_.front().time) return std::nullopt;
  return static_cast<double>(latest_.commits - marks_.front().commits) /
         ToSeconds(latest_.time - marks_.front().time);
}

}  // namespace pawl
