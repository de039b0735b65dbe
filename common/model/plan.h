#ifndef PAWL_COMMON_MODEL_PLAN_H_
#define PAWL_COMMON_MODEL_PLAN_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "common/math/vector_ops.h"
#include "common/model/batching.h"
#include "common/model/layout.h"
#include "proto/job.pb.h"
#include "proto/model.pb.h"
#include "proto/wire.pb.h"

namespace pawl {

inline constexpr size_t kMaxSlots = 2;

// How one tensor or table is trained, once the optimizer's groups are applied.
struct TensorRule {
  // What a step does with the sum of the pushes.
  enum class Update {
    kOptimize,
    kSubtract,  // A buffer. Slices push start minus end, so one that is constant stays exactly so.
    kReplace,   // An exact buffer, or any in async mode. Slice 0 alone pushes it.
  };

  bool buffer() const { return update != Update::kOptimize; }
  // The factor for a push with this share of the batch. A worker has weighted its buffers itself.
  float Weighted(float share) const { return buffer() ? 1 : share; }
  // Whether its gradient counts towards the norm, and is clipped.
  bool trained() const { return update == Update::kOptimize && !frozen; }

  Update update = Update::kOptimize;
  proto::OptimizerSettings::Kind kind = proto::OptimizerSettings::SGD;
  double lr_multiplier = 1;
  double gradient_multiplier = 1;
  double weight_decay = 0;
  bool frozen = false;
  // The optimizer's arrays beside the weights, under torch.optim's names. None unless trained.
  std::vector<std::string> slots;
};

// Which ids have a row in one table, once the job's [[table]] entries are applied. 0 is no limit.
struct TableLimits {
  bool AgesRows() const { return expire_after > 0 || max_rows > 0; }

  uint32_t min_count = 1;
  uint64_t expire_after = 0;
  uint64_t max_rows = 0;
};

inline bool HasTwins(const proto::ClusterSettings& cluster) { return cluster.replicas() > 1; }

// Everything that follows from a job and a model. Every member of a run derives the same one.
struct Plan {
  // kBadInput if the model is malformed or the job does not fit it.
  static Result<std::shared_ptr<const Plan>> Make(const proto::Job& job,
                                                  const proto::ModelSpec& model,
                                                  uint64_t parcel_elements = kParcelElements);

  // The most slots that any chunk of the parcel has.
  size_t SlotsOf(const Parcel& parcel) const { return SlotsOf(layout, parcel); }
  size_t SlotsOf(const Layout& its_layout, const Parcel& parcel) const;
  // Whether all of the parcel is frozen.
  bool IsConstant(const Parcel& parcel) const;

  bool async() const { return job.train().mode() == proto::TrainSettings::ASYNC; }
  bool has_tables() const { return !table_rules.empty(); }
  bool follows() const { return job.data().follow(); }
  bool has_twins() const { return HasTwins(job.cluster()); }
  // Whether the workers hold all that changes from step to step.
  bool WorkersAreTwins() const { return replicated() && !has_tables(); }
  // Whether the run can lose a shard and go on from its latest step.
  bool FailsOver() const { return has_twins() || WorkersAreTwins(); }
  bool replicated() const { return model.replicated(); }
  // Whether NaN and infinity are for the workers' own update to deal with.
  bool PassesNonfinite() const {
    return job.faults().on_nonfinite() == proto::FaultSettings::UPDATE;
  }
  // Whether the result of an evaluation can change what follows it.
  bool EvaluationsSteer() const { return replicated() || job.train().has_monitor(); }
  // Streams end when they end, and files keep coming.
  bool HasKnownLength() const {
    return !(model.streamed() || follows()) || job.train().has_steps();
  }
  // Whether a worker may push the sum of several slices.
  bool MayPresum() const { return !NarrowsGradients() && !has_tables(); }

  bool NarrowsGradients() const {
    return job.train().gradient_dtype() != proto::TrainSettings::F32;
  }
  bool NarrowsRows() const {
    return job.train().row_dtype() == proto::TrainSettings::ROW_DTYPE_BF16;
  }
  // The floats that so many values of rows take on their way.
  size_t RowFloats(size_t values) const { return NarrowsRows() ? PackedBf16Size(values) : values; }
  // The floats in a pushed row of that table, with its header: as a shard adds it, and on its way.
  size_t PushedWidth(size_t table) const;
  size_t PushedWidthOnTheWay(size_t table) const;
  // The final weights, which workers evaluate and keep, are pulled whole.
  bool NarrowsWeights(uint64_t step) const {
    return job.train().weight_dtype() != proto::TrainSettings::F32 &&
           (replicated() || step < batching.total_steps());
  }

  // The first of a task's slices, and the one after its last. None, if it has no such slices.
  std::pair<uint32_t, uint32_t> SlicesOf(const proto::Task& task) const;
  // What a slice of this weight is multiplied by before it is added. Unless the worker says
  // otherwise, a slice weighs as much as it has samples.
  float Share(uint64_t batch, double weight) const;

  // The values that a lookup of so many ids wants. Nothing if it does not fit the model, the ids or
  // kMostFloatsInLookup.
  std::optional<size_t> ValuesWanted(const proto::Lookup& lookup, size_t ids) const;

  // Outputs are numbered through the tensors, and then the tables.
  size_t outputs() const { return rules.size() + table_rules.size(); }
  const std::string& OutputName(size_t output) const;
  // "the gradient of 'w'"
  std::string DescribeOutput(size_t output) const;

  proto::Job job;
  proto::ModelSpec model;
  Layout layout;         // Of what takes part in a step.
  Layout frozen_layout;  // Of the frozen tensors that the shards keep as bytes.
  Batching batching;
  std::vector<TensorRule> rules;          // By tensor.
  std::vector<TensorRule> table_rules;    // By table.
  std::vector<TableLimits> table_limits;  // By table.
  // How many of the latest sums the shards keep for replicas, and so how far one may fall behind;
  // and how many they keep at most, while one is catching up.
  uint64_t kept_sums = 0;
  uint64_t most_kept_sums = 0;
  uint64_t parcel_elements = 0;
};

// The step of a sync run whose samples the task has.
inline uint64_t BatchOf(const proto::Task& task) {
  return task.has_batch() ? task.batch() : task.step();
}

// Whether a tensor's name matches a shell-style pattern.
bool MatchesPattern(const std::string& pattern, const std::string& name);
bool MatchesAnyName(const std::string& pattern, const proto::TensorSpec& tensor);
// By its own name, or one that it is exported under.
bool MatchesTable(const std::string& pattern, const proto::TableSpec& table);

}  // namespace pawl

#endif  // PAWL_COMMON_MODEL_PLAN_H_
