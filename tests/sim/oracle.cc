#include "tests/sim/oracle.h"

#include <glog/logging.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "common/base/random.h"
#include "common/math/vector_ops.h"
#include "common/model/model_spec.h"
#include "common/model/narrowing.h"
#include "common/run_folder/run_record.h"
#include "ps/checkpoint/format/catalog.h"
#include "ps/checkpoint/shard_io/shard_io.h"
#include "ps/checkpoint/tensors/table_weights.h"
#include "ps/optimizer/optimizer.h"
#include "ps/optimizer/schedule.h"
#include "tests/support/fake_disk.h"

namespace pawl::sim {
namespace {

float NearestBf16(float value) {
  int exponent = 0;
  const float fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(fraction * 256), exponent - 8);
}

// int8 has a test of its own against plain arithmetic. A tensor here is one chunk.
void RoundInt8(const Plan& plan, const Narrowing& narrowing, size_t tensor,
               std::span<float> values) {
  narrowing.Round(plan.layout.ChunksOfTensor(tensor).front(), {values}, values);
}

}  // namespace

std::vector<float> InitialWeights(const Scenario& scenario, int variant) {
  Random random(DeriveSeed(scenario.job.run().seed(), scenario.async() ? 0 : variant));
  std::vector<float> weights;
  for (const proto::TensorSpec& tensor : scenario.model.tensors()) {
    if (tensor.form() == proto::TensorSpec::BYTES) continue;
    std::generate_n(std::back_inserter(weights), ElementCount(tensor), [&] {
      return static_cast<float>(tensor.has_dtype() || scenario.async() ? random.Below(256)
                                                                       : random.Uniform() - 0.5);
    });
  }
  return weights;
}

FrozenBytes InitialFrozenBytes(const Scenario& scenario, int variant) {
  FrozenBytes tensors;
  for (const proto::TensorSpec& tensor : scenario.model.tensors()) {
    // The variants agree in some tensors.
    const bool same = scenario.async() || scenario.one_base || tensors.size() % 3 == 0;
    Random random(DeriveSeed(scenario.job.run().seed(), 2 * tensors.size() + (same ? 0 : variant)));
    tensors.emplace_back(tensor.form() == proto::TensorSpec::BYTES ? ByteCount(tensor) : 0);
    for (std::byte& byte : tensors.back()) byte = static_cast<std::byte>(random.Below(256));
  }
  return tensors;
}

bool ComputeGradient(bool async, const proto::ModelSpec& model, size_t tensor,
                     std::span<const float> weights, std::span<const int64_t> samples,
                     uint64_t seed, std::span<float> gradient) {
  for (const int64_t sample : samples) seed = DeriveSeed(seed, sample);
  Random random(DeriveSeed(seed, tensor));
  if (random.Below(6) == 0) return false;
  for (size_t i = 0; i < weights.size(); ++i) {
    gradient[i] =
        async ? static_cast<float>(1 + random.Below(8))
        : model.tensors(static_cast<int>(tensor)).has_dtype()
            ? static_cast<float>((static_cast<int>(weights[i]) + 1 + random.Below(255)) % 256)
            : weights[i] + static_cast<float>(random.Uniform() - 0.5);
  }
  return true;
}

Oracle::Oracle(const Scenario& scenario, int variant)
    : scenario_(scenario),
      frozen_(InitialFrozenBytes(scenario, variant)),
      first_step_(scenario.first_step) {
  proto::Job job = scenario.job;
  job.mutable_cluster()->set_shards(1);
  plan_ = *Plan::Make(job, scenario.model);
  const std::vector<float> zeros(plan_->layout.elements());
  states_.push_back({InitialWeights(scenario, variant),
                     {zeros, zeros},
                     std::vector<uint64_t>(plan_->rules.size())});
  for (int table = 0; table < plan_->model.tables_size(); ++table)
    states_[0].tables.emplace_back(scenario, *plan_, table);
  states_[0].replica.weights = states_[0].weights;
  for (uint64_t step = first_step_; !Evaluate(step); ++step) {
    states_.push_back(
        Next(step, step == scenario.nan_step || scenario.TotalWeight(plan_->batching, step) == 0));
  }
}

bool Oracle::Evaluate(uint64_t step) {
  const proto::TrainSettings& train = plan_->job.train();
  State& state = states_.back();
  state.evaluated = state.replica;
  const bool last =
      step == train.steps() || state.replica.stop ||
      (scenario_.early_end == Scenario::EarlyEnd::kStreams && step == scenario_.early_step);
  const uint64_t every = train.eval_every_steps();
  if (plan_->model.eval_samples() > 0 && (last || (every > 0 && step > 0 && step % every == 0)))
    Hear(step);
  return last || state.evaluated.stop || (train.has_patience() && since_best_ >= train.patience());
}

// Scores are whole numbers, so a gain is never too small for the plateau schedule.
void Oracle::Hear(uint64_t step) {
  const double score = scenario_.ScoreAt(step);
  if (plan_->replicated())
    states_.back().evaluated.Hear(scenario_, step, score, plan_->batching.UpdateSeed(step, true));
  const double sign = plan_->job.train().monitor_goal() == proto::TrainSettings::MIN ? 1 : -1;
  if (!best_step_ || sign * score < sign * scenario_.ScoreAt(*best_step_)) {
    best_step_ = step;
    since_best_ = plateau_ = 0;
    return;
  }
  ++since_best_;
  if (++plateau_ <= plan_->job.optimizer().plateau_patience()) return;
  plateau_ = 0;
  ++decays_;
}

const std::vector<float>* Oracle::WeightsAt(uint64_t step) const {
  return step - first_step_ < states_.size() ? &states_[step - first_step_].weights : nullptr;
}

std::vector<float> Oracle::PulledAt(uint64_t step) const {
  if (WeightsAt(step) == nullptr) return {};
  std::vector<float> weights = *WeightsAt(step);
  if (plan_->job.train().weight_dtype() == proto::TrainSettings::F32 || plan_->replicated() ||
      step == plan_->job.train().steps()) {
    return weights;
  }
  for (const Chunk& chunk : plan_->layout.chunks()) {
    if (plan_->rules[chunk.tensor].buffer()) continue;
    for (float& weight : chunk.In({}, std::span(weights))) weight = NearestBf16(weight);
  }
  return weights;
}

std::string Oracle::DigestAt(uint64_t step, bool evaluated) const {
  FakeDisk scratch;
  return WeightsAt(step) == nullptr ? "" : Save(scratch.storage(), step, evaluated);
}

bool Oracle::HasFinalWeights(Storage storage) const {
  Result<CheckpointReader> reader = CheckpointReader::Open(storage, HomeOf(plan_->job));
  if (!reader.ok() || reader->manifest().step() != plan_->batching.total_steps()) return false;
  std::vector<float> weights(plan_->layout.elements());
  for (int tensor = 0; tensor < reader->tensors(); ++tensor) {
    const std::span<float> values = plan_->layout.tensors()[tensor].In({}, std::span(weights));
    if (!values.empty() && !reader->ReadArray({tensor, 0}, values).ok()) return false;
  }
  for (int table = 0; table < plan_->model.tables_size(); ++table) {
    std::map<int64_t, std::vector<float>> rows;
    const Status read = VisitRows(*reader, table, [&](int64_t id, std::span<const float> row) {
      rows[id].assign(row.begin(), row.end());
      return Status();
    });
    if (!read.ok() || rows != states_.back().tables[table].Weights()) return false;
  }
  return weights == states_.back().weights;
}

std::string Oracle::Save(Storage storage, uint64_t step, bool evaluated) const {
  const State& state = states_[step - first_step_];
  const Parcel& all = plan_->layout.parcels().front();
  ParcelState parcel = {Buffer::CopyOf(state.weights)};
  for (size_t slot = 0; slot < plan_->SlotsOf(all); ++slot) {
    parcel.slots[slot] = Buffer::CopyOf(state.slots[slot]);
  }
  for (const Chunk& chunk : plan_->layout.chunks())
    parcel.updates.push_back(state.updates[chunk.tensor]);

  ShardState all_state = {step, {parcel}};
  for (const Parcel& frozen : plan_->frozen_layout.parcels()) {
    ParcelState& held = all_state.frozen.emplace_back(ParcelState{Buffer::Zeros(frozen.size)});
    held.updates.resize(frozen.chunks);
    for (const Chunk& chunk : plan_->frozen_layout.ChunksOf(frozen)) {
      const std::span<float> values = chunk.In(frozen, held.weights.mutable_values());
      std::ranges::copy(frozen_[chunk.tensor], std::as_writable_bytes(values).begin());
    }
  }

  if (plan_->replicated()) {
    const Snapshot copy = (evaluated ? state.evaluated : state.replica).Copy();
    const StateBlocks blocks = {all_state.state_bytes = copy.state_bytes};
    for (uint64_t block = 0; block < blocks.count(); ++block)
      all_state.state_blocks.push_back(
          copy.state.Part(blocks.ExtentOf(block).offset, blocks.ExtentOf(block).size));
  }

  Catalog catalog(storage.files, plan_->job.run().dir());
  const Path folder = *catalog.BeginSave("oracle");
  TransferProgress progress;
  proto::SavedShard saved = *SaveShard(storage, folder, *plan_, 0, all_state, progress);
  for (const TableOracle& table : state.tables) table.Describe(*saved.mutable_rows());
  proto::BatchPosition position;
  position.set_next(step);
  const proto::Manifest manifest = *MakeManifest(*plan_, {step, position}, {saved});
  CHECK(catalog.Publish(folder, manifest).ok());
  return manifest.digest();
}

std::vector<float> Oracle::Sum(uint64_t step, size_t tensor, uint32_t first, uint32_t count) const {
  const Batching& batching = plan_->batching;
  if (first >= batching.Slices(step)) return {};
  if (count > 1) {
    std::vector<float> left = Sum(step, tensor, first, count / 2);
    std::vector<float> right = Sum(step, tensor, first + count / 2, count / 2);
    if (left.empty()) return right;
    for (size_t i = 0; i < right.size(); ++i) left[i] += right[i];
    return left;
  }
  const Extent& extent = plan_->layout.tensors()[tensor];
  std::vector<int64_t> samples;
  batching.FillSlice(step, first, samples);
  std::vector<float> gradient(extent.size);
  const std::vector<float> pulled = PulledAt(step);
  const auto start = extent.In({}, std::span(pulled));
  if (!ComputeGradient(plan_->async(), plan_->model, tensor, start, samples,
                       batching.SliceSeed(step, first), gradient)) {
    return {};
  }
  const proto::TensorSpec& spec = plan_->model.tensors(static_cast<int>(tensor));
  if (spec.has_dtype()) return first == 0 ? gradient : std::vector<float>();
  for (size_t i = 0; spec.buffer() && i < start.size(); ++i) gradient[i] = start[i] - gradient[i];
  const double weight = spec.buffer() ? static_cast<double>(samples.size())
                                      : scenario_.WeightOf(batching, step, first);
  if (weight == 0) return {};
  const auto share = static_cast<float>(weight / static_cast<double>(batching.BatchSize(step)));
  const bool narrow =
      plan_->job.train().gradient_dtype() == proto::TrainSettings::BF16 && !spec.buffer();
  for (float& value : gradient) value = narrow ? NearestBf16(value * share) : value * share;
  if (plan_->job.train().gradient_dtype() == proto::TrainSettings::INT8 && !gradient.empty())
    RoundInt8(*plan_, Narrowing::OfGradient(*plan_, step, first), tensor, gradient);
  return gradient;
}

Oracle::State Oracle::Next(uint64_t step, bool skip) const {
  const proto::Job& job = plan_->job;
  std::vector<std::vector<float>> gradients(plan_->rules.size());
  const double scale = skip ? 1
                            : static_cast<double>(plan_->batching.BatchSize(step)) /
                                  scenario_.TotalWeight(plan_->batching, step);
  double total = 0;
  for (size_t tensor = 0; tensor < gradients.size(); ++tensor) {
    if (skip || plan_->rules[tensor].frozen) continue;
    gradients[tensor] = Sum(step, tensor, 0, std::bit_ceil(job.train().slices()));
    if (plan_->rules[tensor].trained()) total += SquaredNorm(gradients[tensor]) * (scale * scale);
  }

  State next = states_.back();
  std::vector<TableOracle::Gradients> rows(next.tables.size());
  for (size_t table = 0; !skip && table < rows.size(); ++table) {
    rows[table] = next.tables[table].Sum(step, 0, std::bit_ceil(job.train().slices()));
    total += TableOracle::SquaredNorm(rows[table]) * (scale * scale);
  }
  const auto clip = [&](double own) {
    const bool global = job.train().clip_scope() == proto::TrainSettings::GLOBAL;
    const double limit = job.train().clip_norm();
    const double norm = std::sqrt(global ? total : own * (scale * scale));
    return scale * (limit > 0 ? std::min(1.0, limit / (norm + 1e-6)) : 1.0);
  };
  const double lr = LearningRate(job.optimizer(), step, plan_->batching.total_steps(), decays_);
  std::vector<float> sum(next.weights.size());
  std::vector<bool> present(gradients.size());
  for (size_t tensor = 0; tensor < gradients.size(); ++tensor) {
    if (gradients[tensor].empty()) continue;
    const uint64_t offset = plan_->layout.tensors()[tensor].offset;
    if (plan_->replicated()) {
      const bool buffer = plan_->rules[tensor].buffer();
      const auto factor = buffer ? 1 : static_cast<float>(clip(SquaredNorm(gradients[tensor])));
      const bool narrow = !buffer && job.train().weight_dtype() == proto::TrainSettings::BF16;
      std::ranges::transform(gradients[tensor], &sum[offset], [&](float value) {
        return narrow ? NearestBf16(value * factor) : value * factor;
      });
      if (job.train().weight_dtype() == proto::TrainSettings::INT8) {
        RoundInt8(*plan_, Narrowing::OfPull(*plan_, step + 1), tensor,
                  plan_->layout.tensors()[tensor].In({}, std::span(sum)));
      }
      present[tensor] = true;
      ++next.updates[tensor];
      continue;
    }
    const ChunkArrays<float> to = {&next.weights[offset],
                                   {&next.slots[0][offset], &next.slots[1][offset]}};
    Updater(job.optimizer(), plan_->rules[tensor],
            {lr, clip(SquaredNorm(gradients[tensor])), next.updates[tensor]++})
        .Run({{gradients[tensor]}}, {to.weights, {to.slots[0], to.slots[1]}}, to);
  }
  if (plan_->replicated()) {
    next.replica = next.evaluated;
    next.replica.Update(scenario_, step, sum, present, plan_->batching.UpdateSeed(step, false));
    next.weights = next.replica.weights;
  }
  for (size_t table = 0; table < rows.size(); ++table) {
    next.tables[table].Commit(step, rows[table], lr, clip(TableOracle::SquaredNorm(rows[table])),
                              skip);
  }
  return next;
}

}  // namespace pawl::sim
