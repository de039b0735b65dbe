#ifndef PAWL_PS_SHARD_SUM_RING_H_
#define PAWL_PS_SHARD_SUM_RING_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "common/model/plan.h"
#include "common/os/thread_team.h"
#include "common/protocol/message.h"
#include "common/transport/stamped_segment.h"
#include "ps/shard/gradient_sum.h"

namespace pawl {

// One shard's part of the latest committed sums of gradients, which replicas pull. A sum is known
// by the step that it led to.
class SumRing {
 public:
  // `plan` and `team` outlive it.
  SumRing(const Plan& plan, uint32_t shard, ThreadTeam& team)
      : plan_(plan), shard_(shard), team_(team) {}

  // Drops the sums that led to this step or an earlier one.
  void DropThrough(uint64_t step);
  // For a new generation, whose sums an earlier one's readers must not see.
  void Unshare() { shared_.reset(); }
  // Applies the commit's factors. A step that was skipped has no `sums`.
  void Add(const proto::Commit& commit, std::vector<GradientSum> sums);
  bool Has(uint64_t step) const { return step <= newest_ && newest_ - step < sums_.size(); }
  bool IsNewest(uint64_t step) const { return step == newest_; }

  // For a step that it has. Both list the chunks that had no gradient in `header`.
  Buffer Describe(uint64_t step, const Parcel& parcel, proto::Weights& header);
  // Puts the newest sum in shared memory, and names that. A failure is for good.
  Result<proto::Segment> Publish(proto::Weights& header);

 private:
  struct ParcelSum {
    Buffer values;  // Empty if no chunk had a gradient.
    std::vector<uint32_t> absent_chunks;
  };

  ParcelSum Finish(const Parcel& parcel, const GradientSum* sum, const proto::Commit& commit);
  const Parcel& At(size_t position) const {
    return plan_.layout.parcels()[plan_.layout.ParcelsOf(shard_)[position]];
  }

  const Plan& plan_;
  const uint32_t shard_;
  ThreadTeam& team_;
  BufferPool pool_;
  std::deque<std::vector<ParcelSum>> sums_;  // Oldest first.
  uint64_t newest_ = 0;
  std::optional<Result<StampedSegment>> shared_;
};

}  // namespace pawl

#endif  // PAWL_PS_SHARD_SUM_RING_H_
