#include "ps/shard/parameters.h"

#include <algorithm>

#include "ps/shard/optimizer.h"

namespace pawl {

Parameters::Parameters(std::shared_ptr<const Plan> plan, uint32_t shard, InitialState start)
    : plan_(std::move(plan)),
      shard_(shard),
      state_(std::move(start.state)),
      given_(std::move(start.given)),
      awaited_(owned().size(), !given_.empty()),
      awaited_count_(given_.empty() ? 0 : owned().size()) {
  BeginAttempt(0, false);
}

const Parcel* Parameters::Find(uint32_t parcel) const {
  const std::vector<Parcel>& parcels = plan_->layout.parcels();
  return parcel < parcels.size() && parcels[parcel].shard == shard_ ? &parcels[parcel] : nullptr;
}

bool Parameters::Fits(const proto::Push& push, const Buffer& payload) const {
  const Parcel* parcel = Find(push.parcel());
  if (parcel == nullptr || push.level() > 31 ||
      (uint64_t{push.index()} << push.level()) >= plan_->batching.Slices(push.step())) {
    return false;
  }
  const auto& absent = push.absent_chunks();
  if (std::ranges::adjacent_find(absent, std::greater_equal()) != absent.end() ||
      (!absent.empty() && (push.initial_weights() || *absent.rbegin() >= parcel->chunks))) {
    return false;
  }
  return payload.size() ==
         (static_cast<uint32_t>(absent.size()) == parcel->chunks ? 0 : parcel->size);
}

void Parameters::TakeInitialWeights(const proto::Push& push, const Buffer& payload) {
  const Parcel& parcel = *Find(push.parcel());
  if (!awaited_[parcel.position]) return;
  awaited_[parcel.position] = false;
  --awaited_count_;
  const std::span<float> weights = state_.parcels[parcel.position].weights.mutable_values();
  for (const Chunk& chunk : plan_->layout.ChunksOf(parcel)) {
    if (given_[chunk.tensor]) continue;
    const uint64_t offset = chunk.offset - parcel.offset;
    std::ranges::copy(payload.values().subspan(offset, chunk.size), &weights[offset]);
  }
}

void Parameters::TakeGradient(const proto::Push& push, Buffer payload) {
  if (sums_.empty()) return;
  const Parcel& parcel = *Find(push.parcel());
  GradientSum& sum = sums_[parcel.position];
  if (sum.complete()) return;
  PartialSum partial = {push.level(), push.index(), std::move(payload),
                        std::vector<bool>(parcel.chunks, true)};
  for (const uint32_t chunk : push.absent_chunks()) partial.present[chunk] = false;
  sum.Add(std::move(partial), pool_);
  if (sum.complete()) --incomplete_;
}

void Parameters::BeginAttempt(uint32_t attempt, bool skip) {
  attempt_ = attempt;
  sums_.clear();
  if (!skip) {
    const uint32_t slices = plan_->batching.Slices(state_.step);
    for (const uint32_t parcel : owned()) {
      sums_.emplace_back(plan_->layout.ChunksOf(plan_->layout.parcels()[parcel]), slices);
    }
  }
  incomplete_ = sums_.size();
}

bool Parameters::Apply(const proto::Commit& commit) {
  if (commit.step() != state_.step || commit.attempt() != attempt_ || !ready() ||
      (commit.clip_size() != 1 && commit.clip_size() != plan_->model.tensors_size())) {
    return false;
  }
  for (size_t i = 0; i < sums_.size(); ++i) {
    const PartialSum& gradient = sums_[i].total();
    if (!gradient.values.empty()) Update(plan_->layout.parcels()[owned()[i]], gradient, commit);
  }
  ++state_.step;
  BeginAttempt(0, false);
  return true;
}

void Parameters::Update(const Parcel& parcel, const PartialSum& gradient,
                        const proto::Commit& commit) {
  ParcelState& state = state_.parcels[parcel.position];
  // An array that a snapshot or a pull has pinned is read, and a spare is written.
  std::array<Buffer, kMaxSlots + 1> pinned;
  const auto prepare = [&](Buffer& array, Buffer& old) {
    if (!array.empty() && !array.unique()) old = std::exchange(array, pool_.Take(parcel.size));
    return std::pair((old.empty() ? array : old).values().data(), array.mutable_values().data());
  };
  ChunkArrays<const float> parcel_from;
  ChunkArrays<float> parcel_to;
  std::tie(parcel_from.weights, parcel_to.weights) = prepare(state.weights, pinned.back());
  for (size_t slot = 0; slot < kMaxSlots; ++slot) {
    std::tie(parcel_from.slots[slot], parcel_to.slots[slot]) =
        prepare(state.slots[slot], pinned[slot]);
  }

  const std::span<const Chunk> chunks = plan_->layout.ChunksOf(parcel);
  for (size_t i = 0; i < chunks.size(); ++i) {
    const Chunk& chunk = chunks[i];
    const TensorRule& rule = plan_->rules[chunk.tensor];
    const uint64_t offset = chunk.offset - parcel.offset;
    ChunkArrays<const float> from = {parcel_from.weights + offset};
    ChunkArrays<float> to = {parcel_to.weights + offset};
    for (size_t slot = 0; slot < rule.slots.size(); ++slot) {
      from.slots[slot] = parcel_from.slots[slot] + offset;
      to.slots[slot] = parcel_to.slots[slot] + offset;
    }
    if (gradient.present[i] && !rule.frozen) {
      const double clip = commit.clip(commit.clip_size() == 1 ? 0 : static_cast<int>(chunk.tensor));
      UpdateChunk(plan_->job.optimizer(), rule, {commit.lr(), clip, state.updates[i]++},
                  gradient.values.values().subspan(offset, chunk.size), from, to);
      continue;
    }
    if (from.weights != to.weights) std::copy_n(from.weights, chunk.size, to.weights);
    for (size_t slot = 0; slot < rule.slots.size(); ++slot) {
      if (from.slots[slot] != to.slots[slot])
        std::copy_n(from.slots[slot], chunk.size, to.slots[slot]);
    }
  }
}

void Parameters::DescribeReady(proto::ShardReport::Ready& ready) const {
  ready.set_attempt(attempt_);
  for (const GradientSum& sum : sums_) {
    ready.mutable_squared_norms()->Add(sum.squared_norms().begin(), sum.squared_norms().end());
  }
}

void Parameters::DescribeMissing(proto::ShardReport& report) const {
  constexpr int kMostSlices = 8;
  constexpr int kMostParcels = 4;
  const uint32_t slices = plan_->batching.Slices(state_.step);
  for (uint32_t slice = 0; slice < slices && report.missing_size() < kMostSlices; ++slice) {
    proto::ShardReport::Missing missing;
    missing.set_slice(slice);
    for (size_t i = 0; i < sums_.size() && missing.parcels_size() < kMostParcels; ++i) {
      if (!sums_[i].Holds(slice)) missing.add_parcels(owned()[i]);
    }
    if (!missing.parcels().empty()) *report.add_missing() = std::move(missing);
  }
}

uint64_t Parameters::WorstCaseBytes(const Plan& plan, uint32_t shard) {
  const uint64_t partial_sums = (uint64_t{plan.job.train().slices()} + 1) / 2;
  uint64_t elements = 0;
  for (const uint32_t index : plan.layout.ParcelsOf(shard)) {
    const Parcel& parcel = plan.layout.parcels()[index];
    elements += parcel.size * (2 * (1 + plan.SlotsOf(parcel)) + partial_sums);
  }
  return elements * sizeof(float);
}

}  // namespace pawl
