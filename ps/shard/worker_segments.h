#ifndef PAWL_PS_SHARD_WORKER_SEGMENTS_H_
#define PAWL_PS_SHARD_WORKER_SEGMENTS_H_

#include <cstdint>
#include <deque>
#include <map>
#include <utility>

#include "common/protocol/message.h"
#include "common/transport/shared_payload.h"

namespace pawl {

// The memory that a shard shares with each worker, and keeps mapped from step to step.
class WorkerSegments {
 public:
  // A segment of the worker's gradients.
  Result<Buffer> Find(Peer worker, const proto::Segment& name, uint64_t elements) {
    auto& mapped = by_worker_[worker].gradients;
    for (const auto& [token, values] : mapped) {
      if (token == name.token()) return values;
    }
    PAWL_ASSIGN_OR_RETURN(const Segment segment, Segment::Open(name, elements));
    PAWL_ASSIGN_OR_RETURN(Buffer values, segment.Map());
    if (mapped.size() == kMostForOneWorker) mapped.pop_front();
    return mapped.emplace_back(name.token(), std::move(values)).second;
  }

  PayloadWriter& Answers(Peer worker) { return by_worker_[worker].answers; }
  PayloadReader& PushedRows(Peer worker) { return by_worker_[worker].pushed_rows; }

  void Forget(Peer worker) { by_worker_.erase(worker); }
  void Clear() { by_worker_.clear(); }

 private:
  static constexpr size_t kMostForOneWorker = 4;

  struct Shared {
    std::deque<std::pair<uint64_t, Buffer>> gradients;  // By token.
    PayloadWriter answers;
    PayloadReader pushed_rows;
  };

  std::map<Peer, Shared> by_worker_;
};

}  // namespace pawl

#endif  // PAWL_PS_SHARD_WORKER_SEGMENTS_H_
