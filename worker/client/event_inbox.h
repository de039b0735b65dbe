#ifndef PAWL_WORKER_CLIENT_EVENT_INBOX_H_
#define PAWL_WORKER_CLIENT_EVENT_INBOX_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "proto/wire.pb.h"

namespace pawl {

// The events that one coordinator has sent this worker, less those that the program has had.
class EventInbox {
 public:
  void OnOrder(const proto::Events& events) { sent_ = events; }

  bool empty() const { return end() <= heard_ || sent_.events().empty(); }
  // At most so many of those that are waiting. They count as heard from the next report on.
  std::vector<proto::Event> Take(uint64_t most = UINT32_MAX) {
    if (empty()) return {};
    const uint64_t next = std::max(heard_, sent_.first());
    heard_ = std::min(end(), next + most);
    const auto from = sent_.events().begin() + static_cast<int>(next - sent_.first());
    return {from, from + static_cast<int>(heard_ - next)};
  }
  uint64_t heard() const { return heard_; }

 private:
  uint64_t end() const { return sent_.first() + sent_.events_size(); }

  proto::Events sent_;
  uint64_t heard_ = 0;
};

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_EVENT_INBOX_H_
