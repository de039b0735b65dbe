#include "ps/coordinator/failover/step_log.h"

#include <utility>
#include <variant>

#include "common/base/checked_state.h"

namespace pawl {

using proto::Event;

void StepLog::Advance() {
  std::vector<Outbox::LogEntry> entries = std::exchange(outbox_.log, {});
  if (steps_.empty() || is_safe_(steps_.front().step())) ReleaseStep();
  for (Outbox::LogEntry& entry : entries) {
    if (auto* event = std::get_if<Event>(&entry)) {
      Take(std::move(*event));
    } else {
      outbox_.log.push_back(std::move(entry));
    }
  }
}

void StepLog::Take(Event event) {
  const Event::Kind kind = event.event();
  if (!steps_.empty() && IsOneOf(kind, Event::EVAL, Event::STEP_SKIPPED))
    return steps_.push_back(std::move(event));
  const bool saves_it =
      kind == Event::CHECKPOINT && !steps_.empty() && event.step() >= steps_.front().step();
  if (saves_it || IsOneOf(kind, Event::STEP, Event::RESUMED, Event::FAILED_OVER,
                          Event::RUN_FINISHED, Event::RUN_STOPPED, Event::RUN_FAILED)) {
    ReleaseStep();
  }
  if (kind == Event::STEP && !is_safe_(event.step())) return steps_.push_back(std::move(event));
  behind_.push_back(std::move(event));
  if (steps_.empty() ||
      !IsOneOf(kind, Event::CHECKPOINT, Event::SHARD_JOINED, Event::WORKER_JOINED))
    ReleaseOthers();
}

void StepLog::ReleaseStep() {
  for (Event& event : std::exchange(steps_, {})) outbox_.log.emplace_back(std::move(event));
  ReleaseOthers();
}

void StepLog::ReleaseOthers() {
  for (Event& event : std::exchange(behind_, {})) outbox_.log.emplace_back(std::move(event));
}

}  // namespace pawl
