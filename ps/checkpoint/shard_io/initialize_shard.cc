#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "common/math/vector_ops.h"
#include "common/model/model_spec.h"
#include "ps/checkpoint/format/manifest.h"
#include "ps/checkpoint/format/reader.h"
#include "ps/checkpoint/shard_io/column_checks.h"
#include "ps/checkpoint/shard_io/shard_io.h"
#include "ps/checkpoint/tensors/safetensors.h"
#include "ps/checkpoint/tensors/tensor_bytes.h"

namespace pawl {
namespace {

// What model.init_from names.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  // A file has none: it holds a table as two tensors.
  virtual std::vector<proto::TableSpec> Tables() const { return {}; }
  virtual int tensors() const = 0;
  virtual const proto::TensorSpec& Spec(int tensor) const = 0;
  // Not to be read for a local tensor.
  virtual TensorBytes Bytes(int tensor) = 0;
};

class CheckpointWeights final : public WeightSource {
 public:
  explicit CheckpointWeights(CheckpointReader reader) : reader_(std::move(reader)) {}

  std::vector<proto::TableSpec> Tables() const override {
    return {reader_.manifest().model().tables().begin(), reader_.manifest().model().tables().end()};
  }
  int tensors() const override { return reader_.tensors(); }
  const proto::TensorSpec& Spec(int tensor) const override { return reader_.Spec(tensor); }
  TensorBytes Bytes(int tensor) override { return TensorBytes::Of(reader_, tensor); }

 private:
  CheckpointReader reader_;
};

class SafetensorsWeights final : public WeightSource {
 public:
  SafetensorsWeights(std::unique_ptr<FileReader> file, std::vector<SafeTensor> tensors)
      : file_(std::move(file)), tensors_(std::move(tensors)) {}

  int tensors() const override { return static_cast<int>(tensors_.size()); }
  const proto::TensorSpec& Spec(int tensor) const override { return tensors_[tensor].spec; }
  TensorBytes Bytes(int tensor) override { return TensorBytes::Of(*file_, tensors_[tensor]); }

 private:
  std::unique_ptr<FileReader> file_;
  std::vector<SafeTensor> tensors_;
};

Result<std::unique_ptr<WeightSource>> OpenWeightSource(Storage storage, const Plan& plan) {
  const Path path = plan.job.model().init_from();
  if (storage.files.List(path).ok()) {
    PAWL_ASSIGN_OR_RETURN(CheckpointReader reader, CheckpointReader::Open(storage, path));
    PAWL_RETURN_IF_ERROR(CheckSameMeaning(reader.manifest(), plan, path));
    return {std::make_unique<CheckpointWeights>(std::move(reader))};
  }
  PAWL_ASSIGN_OR_RETURN(std::unique_ptr<FileReader> file, storage.databases.OpenFile(path));
  Result<std::vector<SafeTensor>> tensors = ReadSafetensorsHeader(*file);
  if (!tensors.ok()) return tensors.status().Within(path.string());
  for (const proto::TableSpec& table : plan.model.tables()) {
    const auto name = [](const SafeTensor& tensor) { return tensor.spec.name(); };
    if (std::ranges::count(*tensors, RemovedName(table), name) == 0) continue;
    return Status::BadInput(path.string() +
                            " is a delta from `pawl ckpt export --since`, and lacks the rows that "
                            "had not changed; give a whole export or a checkpoint");
  }
  return {std::make_unique<SafetensorsWeights>(std::move(file), *std::move(tensors))};
}

// The source's index for each of the model's tensors that is not excluded.
Result<std::vector<std::optional<int>>> MatchSource(WeightSource& source, const Plan& plan) {
  const proto::ModelSettings& settings = plan.job.model();
  std::vector<bool> pattern_used(settings.init_exclude_size());
  const auto excluded = [&](const std::string& name) {
    bool any = false;
    for (int i = 0; i < settings.init_exclude_size(); ++i) {
      if (MatchesPattern(settings.init_exclude(i), name)) any = pattern_used[i] = true;
    }
    return any;
  };
  std::map<std::string, int> unmatched;
  for (int tensor = 0; tensor < source.tensors(); ++tensor) {
    for (const std::string& name : NamesOf(source.Spec(tensor))) {
      if (!excluded(name)) unmatched[name] = tensor;
    }
  }
  // Tables::Load reads the model's tables.
  std::map<std::string, bool> extra_tables;
  const auto is_excluded = [&](const proto::TableSpec& table) {
    return std::ranges::count_if(std::array{table.name(), KeysName(table), ValuesName(table)},
                                 excluded) > 0;
  };
  for (const proto::TableSpec& table : source.Tables())
    extra_tables[table.name()] = !is_excluded(table);
  for (const proto::TableSpec& table : plan.model.tables()) {
    is_excluded(table);  // Its pattern has a use.
    extra_tables.erase(table.name());
    unmatched.erase(KeysName(table));
    unmatched.erase(ValuesName(table));
  }
  std::vector<bool> wanted;
  for (const proto::TensorSpec& tensor : plan.model.tensors()) {
    wanted.push_back(std::ranges::count_if(NamesOf(tensor), excluded) == 0);
  }
  // A mistyped pattern comes first, because it would explain a mismatch.
  for (int i = 0; i < settings.init_exclude_size(); ++i) {
    if (pattern_used[i]) continue;
    return Status::BadInput(
        fmt::format("'{}' in model.init_exclude matches no tensor of the model or of {}",
                    settings.init_exclude(i), settings.init_from()));
  }

  const auto differ = [&](const std::string& name, const std::string& in_source,
                          const std::string& in_model) {
    return Status::BadInput(
        fmt::format("tensor '{}' is {} in {} and {} in the model; model.init_exclude can skip it",
                    name, in_source, settings.init_from(), in_model));
  };
  std::vector<std::optional<int>> matches(wanted.size());
  for (int i = 0; i < plan.model.tensors_size(); ++i) {
    const proto::TensorSpec& tensor = plan.model.tensors(i);
    // A file may hold a tied tensor under any of its names, or under all.
    for (const std::string& name : NamesOf(tensor)) {
      const auto found = unmatched.extract(name);
      if (!found.empty() && wanted[i] && !matches[i]) matches[i] = found.mapped();
    }
    if (!wanted[i] || (IsLocal(tensor) && !matches[i])) continue;
    if (!matches[i]) return differ(tensor.name(), "missing", FormatShape(tensor));
    const proto::TensorSpec& offered = source.Spec(*matches[i]);
    if (!std::ranges::equal(tensor.shape(), offered.shape())) {
      return differ(tensor.name(), FormatShape(offered), FormatShape(tensor));
    }
    if (IsLocal(offered) && !IsLocal(tensor)) return differ(tensor.name(), "only a hash", "needed");
    if (IsExact(offered) && !tensor.has_dtype()) {
      return differ(tensor.name(), "an exact buffer", "of floats");
    }
    const std::string dtype = source.Bytes(*matches[i]).dtype;
    if (IsExact(tensor) && tensor.dtype() != dtype) {
      return differ(tensor.name(), dtype.substr(0, 20), tensor.dtype());
    }
  }
  for (const auto& [name, extra] : extra_tables) {
    if (extra) return differ(name, "a table", "missing");
  }
  if (!unmatched.empty()) {
    const auto& [name, extra] = *unmatched.begin();
    return differ(name, FormatShape(source.Spec(extra)), "missing");
  }
  return matches;
}

// The run cannot give workers the source's values for a local tensor, so they must have them.
Status CheckLocalTensor(WeightSource& source, int offered, const proto::TensorSpec& tensor,
                        const std::string& path) {
  std::string hash = source.Spec(offered).hash();
  if (!IsLocal(source.Spec(offered))) {
    PAWL_ASSIGN_OR_RETURN(
        hash, HashLocalTensor(source.Bytes(offered).As(tensor.dtype()).read, ByteCount(tensor)));
  }
  if (hash == tensor.hash()) return {};
  return Status::BadInput(
      fmt::format("tensor '{}' is local, and has other values in the worker than in {}; load them "
                  "before joining, or skip it with model.init_exclude",
                  tensor.name(), path));
}

// A frozen mask may hold infinity.
bool HasNan(const std::string& dtype, std::span<const float> chunk) {
  if (!IsFloatDtype(dtype)) return false;
  std::vector<float> values(chunk.size_bytes() / DtypeBytes(dtype));
  std::ignore =
      ConvertFloats(dtype, std::as_bytes(chunk), kF32, std::as_writable_bytes(std::span(values)));
  return std::ranges::any_of(values, [](float value) { return std::isnan(value); });
}

// Zeros, except for the weights that `matches` finds in `source`.
Result<ParcelState> InitialParcel(const Plan& plan, const Layout& layout, const Parcel& parcel,
                                  WeightSource* source,
                                  const std::vector<std::optional<int>>& matches, Slab& slab) {
  ParcelState state = TakeParcel(plan, layout, parcel, slab);
  state.updates.resize(parcel.chunks);
  for (const Chunk& chunk : layout.ChunksOf(parcel)) {
    const std::optional<int>& match = matches[chunk.tensor];
    if (!match) continue;
    const proto::TensorSpec& tensor = plan.model.tensors(static_cast<int>(chunk.tensor));
    const std::span<float> values = chunk.In(parcel, state.weights.mutable_values());
    PAWL_RETURN_IF_ERROR(source->Bytes(*match).ReadChunk(tensor, chunk.index, values));
    if (tensor.form() == proto::TensorSpec::FLOATS ? !AllFinite(values)
                                                   : HasNan(tensor.dtype(), values)) {
      return Status::BadInput(fmt::format("tensor '{}' in {} has a value that is not a finite f32",
                                          source->Spec(*match).name(),
                                          plan.job.model().init_from()));
    }
  }
  return state;
}

Result<InitialState> BuildInitialState(Storage storage, const Plan& plan, uint32_t shard,
                                       TransferProgress& progress) {
  const std::string& path = plan.job.model().init_from();
  std::unique_ptr<WeightSource> source;
  std::vector<std::optional<int>> matches(plan.model.tensors_size());
  if (!path.empty()) {
    PAWL_ASSIGN_OR_RETURN(source, OpenWeightSource(storage, plan));
    PAWL_ASSIGN_OR_RETURN(matches, MatchSource(*source, plan));
  }

  const Status cancelled = Status::Cancelled("the initialisation was abandoned");
  InitialState initial;
  for (int i = 0; i < plan.model.tensors_size(); ++i) {
    initial.given.push_back(matches[i].has_value());
    const proto::TensorSpec& tensor = plan.model.tensors(i);
    if (!matches[i] || !IsLocal(tensor) || i % plan.layout.shards() != shard) continue;
    if (progress.cancelled) return cancelled;
    PAWL_RETURN_IF_ERROR(CheckLocalTensor(*source, *matches[i], tensor, path));
    progress.bytes += ByteCount(tensor);
  }
  for (const auto& [layout, parcels] : {std::pair(&plan.layout, &initial.state.parcels),
                                        std::pair(&plan.frozen_layout, &initial.state.frozen)}) {
    Slab slab = SlabForParcels(plan, *layout, shard);
    for (const uint32_t index : layout->ParcelsOf(shard)) {
      if (progress.cancelled) return cancelled;
      const Parcel& parcel = layout->parcels()[index];
      PAWL_ASSIGN_OR_RETURN(parcels->emplace_back(),
                            InitialParcel(plan, *layout, parcel, source.get(), matches, slab));
      progress.bytes += parcel.size * sizeof(float);
    }
  }
  return initial;
}

Result<InitialState> ContinueState(Storage storage, const Plan& plan, uint32_t shard,
                                   TransferProgress& progress) {
  const Path path = plan.job.model().continue_from();
  PAWL_ASSIGN_OR_RETURN(const proto::Manifest manifest, ReadManifest(storage.files, path));
  PAWL_RETURN_IF_ERROR(CheckSameMeaning(manifest, plan, path));
  if (manifest.model().replicated() != plan.replicated()) {
    return Status::BadInput(fmt::format(
        "only one of this run and that of {} has the workers' own update; model.init_from takes "
        "the weights alone",
        path.string()));
  }
  PAWL_RETURN_IF_ERROR(CheckSameTables(manifest.model(), plan.model));
  InitialState initial;
  PAWL_ASSIGN_OR_RETURN(initial.state, LoadShard(storage, path, plan, shard, progress));
  initial.state.step = 0;
  return initial;
}

}  // namespace

Result<InitialState> InitializeShard(Storage storage, const Plan& plan, uint32_t shard,
                                     TransferProgress& progress) {
  const bool continues = plan.job.model().has_continue_from();
  Result<InitialState> initial =
      (continues ? ContinueState : BuildInitialState)(storage, plan, shard, progress);
  if (initial.ok()) return initial;
  return BlameKey(continues ? "model.continue_from" : "model.init_from", initial.status());
}

void TakeInitialParcel(const Layout& layout, const Parcel& parcel, const std::vector<bool>& given,
                       std::span<const float> values, ParcelState& state) {
  for (const Chunk& chunk : layout.ChunksOf(parcel)) {
    if (given[chunk.tensor]) continue;
    std::ranges::copy(chunk.In(parcel, values),
                      chunk.In(parcel, state.weights.mutable_values()).begin());
  }
}

}  // namespace pawl
