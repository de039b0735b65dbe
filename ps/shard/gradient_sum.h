#ifndef PAWL_PS_SHARD_GRADIENT_SUM_H_
#define PAWL_PS_SHARD_GRADIENT_SUM_H_

#include <cstdint>
#include <span>
#include <vector>

#include "common/buffer.h"
#include "common/layout.h"

namespace pawl {

// The sum of some consecutive slices' gradients for one parcel.
struct PartialSum {
  // The node of the tree: slices [index << level, (index + 1) << level), as far as they exist.
  uint32_t level = 0;
  uint32_t index = 0;
  Buffer values;              // As long as the parcel; or empty, if no chunk is present.
  std::vector<bool> present;  // By chunk. An absent one counts as zero, and its values are junk.
};

// Adds up one parcel's gradients along a fixed pairwise tree over slice numbers, so the order of
// arrival does not matter. Siblings are added as soon as both are here, which keeps at most half as
// many partial sums as there are slices.
class GradientSum {
 public:
  // `chunks` outlives it.
  GradientSum(std::span<const Chunk> chunks, uint32_t slices);

  // Ignored if this node or an ancestor is held. Otherwise it replaces the descendants held.
  // The node has at least one slice.
  void Add(PartialSum partial, BufferPool& pool);

  bool Holds(uint32_t slice) const;
  bool complete() const { return !squared_norms_.empty(); }

  // Once complete.
  const PartialSum& total() const { return held_.front(); }
  const std::vector<double>& squared_norms() const { return squared_norms_; }

 private:
  uint64_t Begin(const PartialSum& node) const { return uint64_t{node.index} << node.level; }
  uint64_t End(const PartialSum& node) const;
  bool Covers(const PartialSum& outer, const PartialSum& inner) const;
  bool IsRoot(const PartialSum& node) const { return Begin(node) == 0 && End(node) == slices_; }
  // Makes `node` the sum of itself and `sibling`. With `last`, also takes the norms.
  void Merge(PartialSum& node, PartialSum sibling, bool last, BufferPool& pool);
  std::span<const float> ChunkOf(const Buffer& buffer, size_t chunk) const;

  std::span<const Chunk> chunks_;
  uint32_t slices_;
  std::vector<PartialSum> held_;
  std::vector<double> squared_norms_;
};

}  // namespace pawl

#endif  // PAWL_PS_SHARD_GRADIENT_SUM_H_
