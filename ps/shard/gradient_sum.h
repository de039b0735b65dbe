#ifndef PAWL_PS_SHARD_GRADIENT_SUM_H_
#define PAWL_PS_SHARD_GRADIENT_SUM_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/base/buffer.h"
#include "common/math/vector_ops.h"
#include "common/model/plan.h"
#include "common/protocol/message.h"

namespace pawl {

// The sum of some consecutive slices' gradients for one parcel.
struct PartialSum {
  // Whose memory the values are in.
  enum class Keep {
    kOwned,
    kUntilApplied,       // A worker's, which stays as it is until the step is applied.
    kUntilAcknowledged,  // A worker's, which may change once the push is acknowledged.
  };

  // The node of the tree: slices [index << level, (index + 1) << level), as far as they exist.
  uint32_t level = 0;
  uint32_t index = 0;
  Buffer values;              // As long as the parcel; or empty, if no chunk is present.
  std::vector<bool> present;  // By chunk. An absent one counts as zero, and its values are junk.
  float share = 1;            // Still to be multiplied in.
  Keep keep = Keep::kOwned;
  // Set while the values are one slice's from one worker, and nobody has checked them.
  std::optional<proto::Culprit> source;
};

// Adds up one parcel's gradients along a fixed pairwise tree over slice numbers, so the order of
// arrival does not matter. Siblings are added as soon as both are here, which keeps at most half as
// many partial sums as there are slices.
class GradientSum {
 public:
  // `plan` outlives it.
  GradientSum(const Plan& plan, const Parcel& parcel, uint32_t slices);

  // Ignored if this node or an ancestor is held. Otherwise it replaces the descendants held.
  // The node has at least one slice.
  void Add(PartialSum partial, BufferPool& pool);

  bool Holds(uint32_t slice) const;
  bool complete() const { return !squared_norms_.empty(); }
  // A slice that had NaN or infinity.
  const std::optional<proto::Culprit>& culprit() const { return culprit_; }

  // Once complete. A chunk that no slice has is empty. With no twin, two lent halves are left
  // as two terms, because to read them again is cheaper than to write their sum.
  Terms Total(size_t chunk) const;
  bool Has(size_t chunk) const { return !Total(chunk).first.values.empty(); }
  bool empty() const;
  // Once complete: all of it as one node, in memory that no worker can change.
  PartialSum Root(BufferPool& pool) const;
  // Completes it with another's root, which has no norms.
  void SetRoot(PartialSum root) {
    held_ = {std::move(root)};
    squared_norms_.resize(chunks_.size());
  }
  const std::vector<double>& squared_norms() const { return squared_norms_; }

  // Lets go of the values.
  void Clear() { held_.clear(); }

 private:
  uint64_t Begin(const PartialSum& node) const { return uint64_t{node.index} << node.level; }
  uint64_t End(const PartialSum& node) const;
  bool Covers(const PartialSum& outer, const PartialSum& inner) const;
  bool IsRoot(const PartialSum& node) const { return Begin(node) == 0 && End(node) == slices_; }
  // Makes `node` the sum of itself and `other`, in the shard's own memory.
  void Merge(PartialSum& node, PartialSum other, bool last, BufferPool& pool);
  // One pass over both, which stores their sum unless `sum` is empty. The last takes the norms.
  void Pass(const PartialSum& first, const PartialSum& second, std::span<float> sum, bool last);
  Terms TermsOf(const PartialSum& first, const PartialSum& second, size_t chunk) const;

  const Plan* plan_;
  const Parcel* parcel_;
  std::span<const Chunk> chunks_;
  uint32_t slices_;
  std::vector<PartialSum> held_;
  std::vector<double> squared_norms_;
  std::optional<proto::Culprit> culprit_;
};

}  // namespace pawl

#endif  // PAWL_PS_SHARD_GRADIENT_SUM_H_
