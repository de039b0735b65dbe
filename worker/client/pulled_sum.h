#ifndef PAWL_WORKER_CLIENT_PULLED_SUM_H_
#define PAWL_WORKER_CLIENT_PULLED_SUM_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "common/model/plan.h"
#include "common/transport/stamped_segment.h"
#include "worker/client/worker_memory.h"

namespace pawl {

// Puts together, in a replica's memory for weights, the sum of gradients that it is pulling.
class PulledSum {
 public:
  // `plan` and `memory` outlive it.
  PulledSum(const Plan& plan, WorkerMemory& memory)
      : plan_(plan), memory_(memory), shared_(plan.layout.shards()), present_(plan.rules.size()) {}

  // Returns false unless the message has that parcel.
  bool Take(const Parcel& parcel, const proto::Weights& header, const Buffer& payload);
  // Copies these parcels from a shard's shared memory. Returns false if that has moved on.
  Result<bool> Copy(uint32_t shard, std::span<const uint32_t> parcels,
                    const proto::Weights& header);

  // By tensor, once every parcel is here: whether any slice had a gradient for it.
  const std::vector<bool>& present() const { return present_; }

 private:
  // Returns whether any chunk of the parcel is.
  bool NotePresent(const Parcel& parcel, const proto::Weights& header);

  const Plan& plan_;
  WorkerMemory& memory_;
  std::vector<std::optional<StampedSegment>> shared_;  // By shard.
  std::vector<bool> present_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_PULLED_SUM_H_
