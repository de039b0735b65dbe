#include "ps/shard/parameters.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "common/model/narrowing.h"
#include "ps/optimizer/optimizer.h"

namespace pawl {
namespace {

constexpr size_t kParcelsWorthThreads = 4;

bool IsAscending(const google::protobuf::RepeatedField<uint32_t>& numbers) {
  return std::ranges::adjacent_find(numbers, std::greater_equal()) == numbers.end();
}

std::span<const uint32_t> AbsentChunks(const proto::Push& push, const Parcel& parcel) {
  const std::span<const uint32_t> absent(push.absent_chunks().data(), push.absent_chunks_size());
  return {std::ranges::lower_bound(absent, parcel.first_chunk),
          std::ranges::lower_bound(absent, parcel.first_chunk + parcel.chunks)};
}

}  // namespace

Parameters::Parameters(std::shared_ptr<const Plan> plan, uint32_t shard, InitialState start,
                       std::shared_ptr<Tables> tables, ThreadTeam& team)
    : plan_(std::move(plan)),
      shard_(shard),
      frozen_(plan_->frozen_layout, shard, start),
      state_(std::move(start.state)),
      tables_(std::move(tables)),
      spares_(*plan_, shard),
      team_(team),
      given_(std::move(start.given)),
      awaited_(owned().size(), !given_.empty()),
      awaited_count_(given_.empty() ? 0 : owned().size()) {
  tables_->UseThreads(team_);
  BeginAttempt(0, false);
}

const Parcel* Parameters::Find(uint32_t parcel) const {
  const std::vector<Parcel>& parcels = plan_->layout.parcels();
  return parcel < parcels.size() && parcels[parcel].shard == shard_ ? &parcels[parcel] : nullptr;
}

bool Parameters::Fits(const proto::Push& push, const Buffer& payload) const {
  if (!push.table_rows().empty()) return RowSum::Fits(*plan_, shard_, push, payload);
  if (push.level() > 31 ||
      (uint64_t{push.index()} << push.level()) >= plan_->batching.Slices(push.step()) ||
      !(push.share() > 0 && std::isfinite(push.share())) || push.parcels().empty() ||
      !IsAscending(push.parcels()) || !IsAscending(push.absent_chunks())) {
    return false;
  }
  size_t absent = 0;
  for (const uint32_t index : push.parcels()) {
    if (Find(index) == nullptr) return false;
    absent += AbsentChunks(push, *Find(index)).size();
  }
  if (absent != static_cast<size_t>(push.absent_chunks_size())) return false;
  if (push.packed() && plan_->job.train().gradient_dtype() != proto::TrainSettings::BF16)
    return false;
  if (push.has_segment()) return payload.empty() && !push.initial_weights();
  if (push.parcels_size() != 1) return false;
  const Parcel& parcel = *Find(push.parcels(0));
  if (push.initial_weights()) return absent == 0 && payload.size() == parcel.size;
  if (absent == parcel.chunks) return payload.empty();
  return payload.size() ==
         Narrowing::OfGradient(*plan_, push.step(), push.index()).PackedSize(parcel);
}

void Parameters::TakeInitialWeights(const proto::Push& push, const Buffer& payload) {
  const Parcel& parcel = *Find(push.parcels(0));
  if (!awaited_[parcel.position]) return;
  awaited_[parcel.position] = false;
  --awaited_count_;
  TakeInitialParcel(plan_->layout, parcel, given_, payload.values(),
                    state_.parcels[parcel.position]);
}

void Parameters::TakeGradient(Incarnation worker, const proto::Push& push, Buffer payload) {
  if (row_sum_ && !push.table_rows().empty()) {
    if (row_sum_->complete()) return;
    row_sum_->Add(push, payload);
    if (row_sum_->complete()) censuses_ = tables_->TakeCensuses(*row_sum_, state_.step);
    return;
  }
  if (sums_.empty()) return;
  std::mutex completing;
  ForEach(push.parcels_size(), [&](size_t i) {
    const Parcel& parcel = *Find(push.parcels(static_cast<int>(i)));
    GradientSum& sum = sums_[parcel.position];
    if (sum.complete()) return;
    PartialSum partial =
        ToPartialSum(parcel, push, push.has_segment() ? payload : std::move(payload));
    if (push.level() == 0) {
      partial.source.emplace().set_worker(worker);
      partial.source->set_slice(push.index());
    }
    sum.Add(std::move(partial), pool_);
    if (!sum.complete()) return;
    const std::lock_guard lock(completing);
    completed_.push_back(parcel.position);
  });
}

bool Parameters::SetSumAt(size_t position, PartialSum sum) {
  if (position >= sums_.size() || sums_[position].complete() ||
      sum.present.size() != At(position).chunks ||
      (!sum.values.empty() && sum.values.size() != At(position).size)) {
    return false;
  }
  sums_[position].SetRoot(std::move(sum));
  completed_.push_back(position);
  return true;
}

PartialSum Parameters::ToPartialSum(const Parcel& parcel, const proto::Push& push, Buffer payload) {
  PartialSum partial = {push.level(), push.index(), {}, std::vector<bool>(parcel.chunks, true)};
  const std::span<const uint32_t> absent = AbsentChunks(push, parcel);
  for (const uint32_t chunk : absent) partial.present[chunk - parcel.first_chunk] = false;
  if (absent.size() == parcel.chunks) return partial;
  if (!plan_->NarrowsGradients()) {
    partial.values =
        push.has_segment() ? payload.Part(parcel.offset, parcel.size) : std::move(payload);
    partial.share = push.share();
    if (push.has_segment()) {
      partial.keep =
          push.lent() ? PartialSum::Keep::kUntilApplied : PartialSum::Keep::kUntilAcknowledged;
    }
    return partial;
  }
  partial.values = pool_.Take(parcel.size);
  const std::span<float> values = partial.values.mutable_values();
  const Narrowing narrowing = Narrowing::OfGradient(*plan_, push.step(), push.index());
  if (!push.has_segment()) {
    narrowing.Unpack(parcel, payload.values(), values);
  } else if (push.packed()) {
    narrowing.Unpack(parcel, narrowing.Gather(parcel, payload.values(), pool_).values(), values);
  } else {
    narrowing.Round(parcel, {parcel.In({}, payload.values()), push.share()}, values);
  }
  return partial;
}

void Parameters::BeginAttempt(uint32_t attempt, bool skip) {
  attempt_ = attempt;
  skipping_ = skip;
  sums_.clear();
  const uint32_t slices = plan_->batching.Slices(state_.step);
  for (size_t i = 0; !skip && i < owned().size(); ++i) sums_.emplace_back(*plan_, At(i), slices);
  completed_.clear();
  row_sum_.reset();
  if (!skip && plan_->has_tables()) row_sum_.emplace(*plan_, slices, &team_);
}

void Parameters::Restart() {
  published_.reset();
  ApplyAll();
  BeginAttempt(0, false);
}

bool Parameters::Commit(const proto::Commit& commit) {
  if (commit.step() != state_.step || commit.attempt() != attempt_ || !ready() ||
      (commit.clip_size() != 1 && static_cast<size_t>(commit.clip_size()) != plan_->outputs())) {
    return false;
  }
  ApplyAll();
  if (row_sum_) tables_->Apply(*row_sum_, commit);
  tables_->Expire(commit);
  commit_ = commit;
  committed_.swap(sums_);
  ++state_.step;
  BeginAttempt(0, false);
  return true;
}

std::vector<GradientSum> Parameters::TakeCommitted() {
  for (size_t position = 0; position < committed_.size(); ++position) {
    std::vector<uint64_t>& updates = state_.parcels[position].updates;
    for (size_t chunk = 0; chunk < updates.size(); ++chunk) {
      if (committed_[position].Has(chunk)) ++updates[chunk];
    }
  }
  return std::exchange(committed_, {});
}

Buffer Parameters::Weights(const Parcel& parcel) {
  Apply(parcel.position);
  const Buffer& weights = state_.parcels[parcel.position].weights;
  const Narrowing narrowing = Narrowing::OfPull(*plan_, step());
  return narrowing.narrows() ? narrowing.Pack(parcel, {weights.values()}, pool_) : weights;
}

Result<proto::Segment> Parameters::Publish() {
  ApplyAll();
  if (!published_) published_ = PublishedWeights::Make(*plan_, shard_);
  if (!published_->ok()) return published_->status();
  PublishedWeights& published = **published_;
  if (published.Expect(Narrowing::OfPull(*plan_, step()))) {
    ForEach(owned().size(),
            [&](size_t i) { published.Write(At(i), state_.parcels[i].weights.values()); });
  }
  return published.name();
}

ShardState Parameters::Snapshot() {
  ApplyAll();
  spares_.NoteSnapshot(step());
  return {state_.step,    state_.parcels,     frozen_.parcels(),
          frozen_.lost(), state_.state_bytes, state_.state_blocks};
}

std::optional<std::span<const float>> Parameters::Peek(const Parcel& parcel) const {
  if (!IsApplied(parcel.position)) return std::nullopt;
  return state_.parcels[parcel.position].weights.values();
}

bool Parameters::IsApplied(size_t position) const {
  return position >= committed_.size() || committed_[position].empty();
}

void Parameters::ApplyAll() {
  ForEach(committed_.size(), [&](size_t position) { Apply(position); });
  committed_.clear();
}

void Parameters::Apply(size_t position) {
  if (IsApplied(position)) return;
  const Parcel& parcel = At(position);
  ParcelState& state = state_.parcels[position];
  // An array that a snapshot or a pull has pinned is read, and a spare is written.
  ParcelState& spares = spares_.At(position);
  std::array<Buffer, kMaxSlots + 1> pinned;
  const auto prepare = [&](Buffer& array, Buffer& spare, Buffer& old) {
    if (!array.empty() && !array.unique()) {
      old = array;
      array = spare.unique() ? std::exchange(spare, old) : pool_.Take(parcel.size);
    }
    return std::pair((old.empty() ? array : old).values().data(), array.mutable_values().data());
  };
  ChunkArrays<const float> parcel_from;
  ChunkArrays<float> parcel_to;
  std::tie(parcel_from.weights, parcel_to.weights) =
      prepare(state.weights, spares.weights, pinned.back());
  for (size_t slot = 0; slot < kMaxSlots; ++slot) {
    std::tie(parcel_from.slots[slot], parcel_to.slots[slot]) =
        prepare(state.slots[slot], spares.slots[slot], pinned[slot]);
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
    const Terms gradient = committed_[position].Total(i);
    if (!gradient.first.values.empty() && !rule.frozen) {
      const double clip = ClipOf(commit_, static_cast<int>(chunk.tensor));
      Updater(plan_->job.optimizer(), rule, {commit_.lr(), clip, state.updates[i]++})
          .Run(gradient, from, to);
      continue;
    }
    CopyArrays(from, to, rule.slots.size(), chunk.size);
  }
  committed_[position].Clear();
  if (published_ && published_->ok()) (*published_)->Write(parcel, state.weights.values());
}

void Parameters::ForEach(size_t parcels, const std::function<void(size_t)>& body) {
  if (parcels >= kParcelsWorthThreads) return team_.ForEach(parcels, body);
  for (size_t i = 0; i < parcels; ++i) body(i);
}

void Parameters::DescribeReady(proto::ShardReport::Ready& ready) const {
  ready.set_attempt(attempt_);
  if (row_sum_) {
    row_sum_->DescribeNorms(ready);
    ready.mutable_censuses()->Add(censuses_.begin(), censuses_.end());
  }
  for (const GradientSum& sum : sums_) {
    ready.mutable_squared_norms()->Add(sum.squared_norms().begin(), sum.squared_norms().end());
    if (sum.culprit() && !ready.has_culprit()) *ready.mutable_culprit() = *sum.culprit();
  }
  for (size_t position = 0; plan_->WorkersAreTwins() && position < owned().size(); ++position) {
    const std::vector<uint64_t>& updates = state_.parcels[position].updates;
    for (size_t chunk = 0; chunk < updates.size(); ++chunk)
      ready.add_updates(updates[chunk] + (!skipping_ && sums_[position].Has(chunk) ? 1 : 0));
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

}  // namespace pawl
