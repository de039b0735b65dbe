#include "ps/coordinator/event_relay.h"

#include <algorithm>

namespace pawl {
namespace {

constexpr size_t kMostKept = 10000;
constexpr size_t kMostInOneOrder = 256;

}  // namespace

void EventRelay::Advance(std::optional<bool> wanted, bool over) {
  if (std::exchange(over_, over)) return;
  const uint64_t fresh = outbox_.events_emitted - std::exchange(collected_, outbox_.events_emitted);
  if (wanted == false) return events_.clear();
  const auto known = std::ssize(events_);
  for (auto entry = outbox_.log.rbegin();
       entry != outbox_.log.rend() && events_.size() - known < fresh; ++entry) {
    if (const auto* event = std::get_if<proto::Event>(&*entry))
      events_.insert(events_.begin() + known, *event);
  }
  for (; events_.size() > kMostKept; ++first_) {
    events_.pop_front();
    if (std::exchange(told_overflow_, true)) continue;
    outbox_.Note(fmt::format("warning: on_event is over {} events behind, and misses the oldest",
                             kMostKept));
  }
  if (!wanted) return;
  if (!roster_.members().contains(listener_)) {
    listener_ = 0;
    for (const auto& [id, member] : roster_.members()) {
      if (member.shard || member.disconnected) continue;
      if (listener_ == 0 || (!board_.IsAvailable(listener_) && board_.IsAvailable(id)))
        listener_ = id;
    }
  } else if (fresh == 0) {
    return;
  }
  if (listener_ != 0) orders_.Owe(listener_);
}

bool EventRelay::OnReport(Incarnation worker, const proto::WorkerReport& report) {
  if (worker != listener_ || events_.empty() || report.events_heard() <= first_) return false;
  for (; !events_.empty() && first_ < report.events_heard(); ++first_) events_.pop_front();
  return true;
}

void EventRelay::Describe(Incarnation worker, proto::Order& order) const {
  if (worker != listener_ || events_.empty()) return;
  order.mutable_events()->set_first(first_);
  for (size_t i = 0; i < events_.size() && (over_ || i < kMostInOneOrder); ++i)
    *order.mutable_events()->add_events() = events_[i];
}

}  // namespace pawl
