#include "ps/shard/gradient_sum.h"

#include <algorithm>

#include "common/math/vector_ops.h"

namespace pawl {

GradientSum::GradientSum(std::span<const Chunk> chunks, uint32_t slices)
    : chunks_(chunks), slices_(slices) {}

void GradientSum::Add(PartialSum partial, BufferPool& pool) {
  if (std::ranges::any_of(held_, [&](const PartialSum& held) { return Covers(held, partial); })) {
    return;
  }
  std::erase_if(held_, [&](const PartialSum& held) { return Covers(partial, held); });

  while (!IsRoot(partial)) {
    const PartialSum other = {partial.level, partial.index ^ 1U};
    const PartialSum parent = {partial.level + 1, partial.index / 2};
    if (Begin(other) < slices_) {
      const auto sibling =
          std::ranges::find_if(held_, [&](const PartialSum& held) { return Covers(held, other); });
      if (sibling == held_.end()) break;
      Merge(partial, std::move(*sibling), IsRoot(parent), pool);
      held_.erase(sibling);
    }
    partial.level = parent.level;
    partial.index = parent.index;
  }

  if (IsRoot(partial) && !complete()) {
    for (size_t i = 0; i < chunks_.size(); ++i) {
      squared_norms_.push_back(partial.present[i] ? SquaredNorm(ChunkOf(partial.values, i)) : 0);
    }
  }
  held_.push_back(std::move(partial));
}

bool GradientSum::Holds(uint32_t slice) const {
  return std::ranges::any_of(held_, [&](const PartialSum& held) {
    return Covers(held, {0, slice});
  });
}

uint64_t GradientSum::End(const PartialSum& node) const {
  return std::min<uint64_t>((uint64_t{node.index} + 1) << node.level, slices_);
}

bool GradientSum::Covers(const PartialSum& outer, const PartialSum& inner) const {
  return Begin(outer) <= Begin(inner) && End(inner) <= End(outer);
}

void GradientSum::Merge(PartialSum& node, PartialSum sibling, bool last, BufferPool& pool) {
  // Addition commutes, so work in whichever buffer may be written.
  if (node.values.empty() || (!node.values.unique() && sibling.values.unique())) {
    std::swap(node.values, sibling.values);
    std::swap(node.present, sibling.present);
  }
  if (sibling.values.empty()) return;

  const bool in_place = node.values.unique();
  Buffer sum = in_place ? node.values : pool.Take(node.values.size());
  for (size_t i = 0; i < chunks_.size(); ++i) {
    const std::span<const float> ours = ChunkOf(node.values, i);
    const std::span<const float> theirs = ChunkOf(sibling.values, i);
    const std::span<float> out =
        sum.mutable_values().subspan(chunks_[i].offset - chunks_[0].offset, ours.size());
    double squared_norm = 0;
    if (node.present[i] && sibling.present[i]) {
      if (last) {
        squared_norm = AddAndSquaredNorm(ours, theirs, out);
      } else {
        pawl::Add(ours, theirs, out);
      }
    } else if (node.present[i] || sibling.present[i]) {
      if (sibling.present[i] || !in_place) {
        std::ranges::copy(sibling.present[i] ? theirs : ours, out.begin());
      }
      if (last) squared_norm = SquaredNorm(out);
      node.present[i] = true;
    }
    if (last) squared_norms_.push_back(squared_norm);
  }
  node.values = std::move(sum);
}

std::span<const float> GradientSum::ChunkOf(const Buffer& buffer, size_t chunk) const {
  return buffer.values().subspan(chunks_[chunk].offset - chunks_[0].offset, chunks_[chunk].size);
}

}  // namespace pawl
