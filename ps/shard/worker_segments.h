#ifndef PAWL_PS_SHARD_WORKER_SEGMENTS_H_
#define PAWL_PS_SHARD_WORKER_SEGMENTS_H_

#include <cstdint>
#include <deque>
#include <map>
#include <utility>

#include "common/protocol/message.h"
#include "common/transport/shared_memory.h"

namespace pawl {

// The workers' gradient segments that a shard keeps mapped from step to step.
class WorkerSegments {
 public:
  Result<Buffer> Find(Peer worker, const proto::Segment& name, uint64_t elements) {
    auto& mapped = by_worker_[worker];
    for (const auto& [token, values] : mapped) {
      if (token == name.token()) return values;
    }
    PAWL_ASSIGN_OR_RETURN(const Segment segment, Segment::Open(name, elements));
    PAWL_ASSIGN_OR_RETURN(Buffer values, segment.Map());
    if (mapped.size() == kMostForOneWorker) mapped.pop_front();
    return mapped.emplace_back(name.token(), std::move(values)).second;
  }

  void Forget(Peer worker) { by_worker_.erase(worker); }
  void Clear() { by_worker_.clear(); }

 private:
  static constexpr size_t kMostForOneWorker = 4;

  std::map<Peer, std::deque<std::pair<uint64_t, Buffer>>> by_worker_;
};

}  // namespace pawl

#endif  // PAWL_PS_SHARD_WORKER_SEGMENTS_H_
