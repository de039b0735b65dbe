#include "ps/shard/sum_ring.h"

#include <algorithm>

#include "common/model/narrowing.h"
#include "ps/optimizer/optimizer.h"

namespace pawl {

void SumRing::DropThrough(uint64_t step) {
  const size_t before = sums_.size();
  while (!sums_.empty() && newest_ - sums_.size() < step) sums_.pop_front();
  // A replica has caught up, and the memory that it needed goes back.
  if (before - sums_.size() > 1) pool_ = {};
}

void SumRing::Add(const proto::Commit& commit, std::vector<GradientSum> sums) {
  if (sums_.size() == plan_.most_kept_sums) sums_.pop_front();
  newest_ = commit.step() + 1;
  std::vector<ParcelSum>& added = sums_.emplace_back(plan_.layout.ParcelsOf(shard_).size());
  const bool shared = shared_ && shared_->ok();
  const std::span<float> copy =
      shared ? (*shared_)->BeginWriting().mutable_values() : std::span<float>();
  team_.ForEach(added.size(), [&](size_t i) {
    added[i] = Finish(At(i), sums.empty() ? nullptr : &sums[i], commit);
    if (!sums.empty()) sums[i].Clear();
    if (shared && !added[i].values.empty())
      CopyPart(added[i].values.values(), At(i).In({}, copy), copy.size());
  });
  if (shared) (*shared_)->EndWriting(newest_);
}

SumRing::ParcelSum SumRing::Finish(const Parcel& parcel, const GradientSum* sum,
                                   const proto::Commit& commit) {
  const Narrowing narrowing = Narrowing::OfPull(plan_, newest_);
  ParcelSum finished = {pool_.Take(parcel.size)};
  for (uint32_t i = 0; i < parcel.chunks; ++i) {
    const Chunk& chunk = plan_.layout.ChunksOf(parcel)[i];
    const TensorRule& rule = plan_.rules[chunk.tensor];
    const std::span<float> values = chunk.In(parcel, finished.values.mutable_values());
    const Terms terms = sum == nullptr || rule.frozen ? Terms() : sum->Total(i);
    if (terms.first.values.empty()) {
      finished.absent_chunks.push_back(parcel.first_chunk + i);
      std::ranges::fill(values, 0.0F);
      continue;
    }
    Sum(terms, values);
    if (rule.buffer()) continue;
    const auto factor = static_cast<float>(ClipOf(commit, static_cast<int>(chunk.tensor)));
    if (narrowing.narrows() || factor != 1) narrowing.Round(chunk, {values, factor}, values);
  }
  if (finished.absent_chunks.size() == parcel.chunks) finished.values = {};
  return finished;
}

Buffer SumRing::Describe(uint64_t step, const Parcel& parcel, proto::Weights& header) {
  const ParcelSum& sum = sums_.rbegin()[static_cast<ptrdiff_t>(newest_ - step)][parcel.position];
  header.mutable_absent_chunks()->Add(sum.absent_chunks.begin(), sum.absent_chunks.end());
  if (sum.values.empty() || !plan_.NarrowsWeights(step)) return sum.values;
  return Narrowing::OfPull(plan_, step).Pack(parcel, {sum.values.values()}, pool_);
}

Result<proto::Segment> SumRing::Publish(proto::Weights& header) {
  const std::vector<ParcelSum>& newest = sums_.back();
  if (!shared_)
    shared_ = StampedSegment::Create(plan_.layout.elements(), plan_.layout.ExtentsOf(shard_));
  PAWL_RETURN_IF_ERROR(shared_->status());
  StampedSegment& shared = **shared_;
  if (!shared.Has(newest_)) {
    const std::span<float> copy = shared.BeginWriting().mutable_values();
    for (size_t i = 0; i < newest.size(); ++i)
      std::ranges::copy(newest[i].values.values(), At(i).In({}, copy).begin());
    shared.EndWriting(newest_);
  }
  for (const ParcelSum& sum : newest)
    header.mutable_absent_chunks()->Add(sum.absent_chunks.begin(), sum.absent_chunks.end());
  return shared.name();
}

}  // namespace pawl
