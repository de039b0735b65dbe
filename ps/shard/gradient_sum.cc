#include "ps/shard/gradient_sum.h"

#include <algorithm>
#include <cmath>

namespace pawl {
namespace {

using Keep = PartialSum::Keep;

bool IsWritable(const PartialSum& node) {
  return node.keep == Keep::kOwned && node.values.unique();
}

bool HasChunk(const PartialSum& node, size_t chunk) {
  return !node.values.empty() && node.present[chunk];
}

}  // namespace

GradientSum::GradientSum(const Plan& plan, const Parcel& parcel, uint32_t slices)
    : plan_(&plan), parcel_(&parcel), chunks_(plan.layout.ChunksOf(parcel)), slices_(slices) {}

void GradientSum::Add(PartialSum partial, BufferPool& pool) {
  if (complete() ||
      std::ranges::any_of(held_, [&](const PartialSum& held) { return Covers(held, partial); })) {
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
      // A twin needs the sum written out.
      if (IsRoot(parent) && partial.keep == Keep::kUntilApplied &&
          sibling->keep == Keep::kUntilApplied && !plan_->has_twins()) {
        Pass(*sibling, partial, {}, true);
        break;
      }
      Merge(partial, std::move(*sibling), IsRoot(parent), pool);
      held_.erase(sibling);
    }
    partial.level = parent.level;
    partial.index = parent.index;
  }

  if (partial.keep == Keep::kUntilAcknowledged) Merge(partial, {}, IsRoot(partial), pool);
  if (IsRoot(partial) && !complete()) Pass(partial, {}, {}, true);
  held_.push_back(std::move(partial));
}

bool GradientSum::Holds(uint32_t slice) const {
  return std::ranges::any_of(held_, [&](const PartialSum& held) {
    return Covers(held, {0, slice});
  });
}

Terms GradientSum::Total(size_t chunk) const {
  static const PartialSum* const kNothing = new PartialSum;
  return TermsOf(held_.front(), held_.size() > 1 ? held_.back() : *kNothing, chunk);
}

PartialSum GradientSum::Root(BufferPool& pool) const {
  if (held_.size() == 1 && held_.front().keep == Keep::kOwned) return held_.front();
  PartialSum root = {.values = pool.Take(parcel_->size)};
  for (size_t i = 0; i < chunks_.size(); ++i) {
    const Terms terms = Total(i);
    root.present.push_back(!terms.first.values.empty());
    if (root.present.back()) Sum(terms, chunks_[i].In(*parcel_, root.values.mutable_values()));
  }
  return root;
}

bool GradientSum::empty() const {
  return std::ranges::all_of(held_, [](const PartialSum& held) { return held.values.empty(); });
}

uint64_t GradientSum::End(const PartialSum& node) const {
  return std::min<uint64_t>((uint64_t{node.index} + 1) << node.level, slices_);
}

bool GradientSum::Covers(const PartialSum& outer, const PartialSum& inner) const {
  return Begin(outer) <= Begin(inner) && End(inner) <= End(outer);
}

void GradientSum::Merge(PartialSum& node, PartialSum other, bool last, BufferPool& pool) {
  // Addition commutes, so work in whichever buffer may be written.
  if (node.values.empty() || (!IsWritable(node) && IsWritable(other))) {
    std::swap(node, other);
    node.level = other.level;
    node.index = other.index;
  }
  if (node.values.empty() || (other.values.empty() && node.keep != Keep::kUntilAcknowledged))
    return;

  Buffer sum = IsWritable(node) ? node.values : pool.Take(node.values.size());
  Pass(node, other, sum.mutable_values(), last);
  for (size_t i = 0; i < chunks_.size(); ++i)
    node.present[i] = node.present[i] || HasChunk(other, i);
  node = {node.level, node.index, std::move(sum), std::move(node.present)};
}

void GradientSum::Pass(const PartialSum& first, const PartialSum& second, std::span<float> sum,
                       bool last) {
  if (last) squared_norms_.resize(chunks_.size());
  for (size_t i = 0; i < chunks_.size(); ++i) {
    const Terms terms = TermsOf(first, second, i);
    if (terms.first.values.empty()) continue;
    const SumFacts facts = Sum(terms, sum.empty() ? sum : chunks_[i].In(*parcel_, sum));
    if (last) squared_norms_[i] = facts.squared_norm;
    if (std::isfinite(facts.squared_norm) || culprit_) continue;
    if (!facts.first_finite) culprit_ = HasChunk(first, i) ? first.source : second.source;
    if (!culprit_ && !AllFinite(terms.second.values)) culprit_ = second.source;
    if (culprit_) culprit_->set_tensor(chunks_[i].tensor);
  }
}

Terms GradientSum::TermsOf(const PartialSum& first, const PartialSum& second, size_t chunk) const {
  const auto term = [&](const PartialSum& node) -> Scaled {
    if (!HasChunk(node, chunk)) return {};
    return {chunks_[chunk].In(*parcel_, node.values.values()),
            plan_->rules[chunks_[chunk].tensor].Weighted(node.share)};
  };
  return HasChunk(first, chunk) ? Terms{term(first), term(second)} : Terms{term(second)};
}

}  // namespace pawl
