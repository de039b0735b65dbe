#include "ps/coordinator/failover/standpoints.h"

#include <algorithm>

#include "common/base/hash.h"

namespace pawl {
namespace {

// A holder that has missed more generations of one step is taken for a stranger.
constexpr int kMostGenerations = 8;

// All chunks of a tensor have the same count.
void CountUpdates(const Plan& plan, const Roster& roster, proto::Standpoint& standpoint) {
  standpoint.mutable_updates()->Resize(plan.model.tensors_size(), 0);
  std::vector<int> next(roster.shards());
  for (const Parcel& parcel : plan.layout.parcels()) {
    const auto& reported = roster.shard(parcel.shard)->report.ready().updates();
    for (const Chunk& chunk : plan.layout.ChunksOf(parcel)) {
      if (next[parcel.shard] < reported.size())
        standpoint.set_updates(static_cast<int>(chunk.tensor), reported[next[parcel.shard]++]);
    }
  }
}

}  // namespace

std::string HashOfPlan(const Plan& plan) {
  // Only what a shard computes and saves with, since paths and sizes may differ between hosts.
  proto::Job job = plan.job;
  job.mutable_run()->clear_dir();
  job.mutable_run()->clear_metrics_port();
  job.clear_launch();
  job.mutable_cluster()->Clear();
  job.mutable_cluster()->set_shards(plan.layout.shards());
  job.mutable_faults()->Clear();
  job.mutable_faults()->set_on_nonfinite(plan.job.faults().on_nonfinite());
  job.mutable_data()->Clear();
  job.mutable_data()->set_drop_last(plan.job.data().drop_last());
  job.mutable_data()->set_follow(plan.follows());
  job.mutable_model()->clear_init_from();
  job.mutable_model()->clear_continue_from();
  // The rest of a model may differ between the workers of one run.
  proto::ModelSpec model;
  *model.mutable_tensors() = plan.model.tensors();
  *model.mutable_tables() = plan.model.tables();
  model.set_samples(plan.model.samples());
  model.set_replicated(plan.replicated());
  return Hash(job.SerializeAsString() + model.SerializeAsString());
}

std::optional<TrainState> StateAt(const proto::Standpoint& standpoint, const TrainState& saved) {
  TrainState state = TrainState::Of(standpoint.state());
  if (state.moment() < saved.moment() || saved.files.size() < standpoint.files_before())
    return std::nullopt;
  state.files = saved.files;
  state.files.resize(standpoint.files_before());
  const auto& later = standpoint.state().files();
  state.files.insert(state.files.end(), later.begin(), later.end());
  return state;
}

void HandOver(proto::Standpoint& standpoint, const proto::Generation& generation) {
  if (standpoint.generations_size() == kMostGenerations)
    standpoint.mutable_generations()->DeleteSubrange(1, 1);
  *standpoint.add_generations() = generation;
}

bool Follow(proto::Standpoint& standpoint, const Stepper& stepper, const Plan& plan,
            const Roster& roster, const TrainState& saved) {
  const TrainState& state = stepper.state();
  if (standpoint.has_state() && StepOf(standpoint) == state.step &&
      standpoint.evaluated() == stepper.evaluated()) {
    return false;
  }
  if (standpoint.has_state() && StepOf(standpoint) != state.step) {
    *standpoint.mutable_commit() = *stepper.commit();
    standpoint.mutable_generations()->DeleteSubrange(0, standpoint.generations_size() - 1);
    if (plan.WorkersAreTwins()) CountUpdates(plan, roster, standpoint);
  }
  proto::Manifest& described = *standpoint.mutable_state();
  described.Clear();
  state.Describe(described);
  *described.mutable_position() = state.position;
  const auto before = std::min(std::ssize(saved.files), std::ssize(state.files));
  standpoint.set_files_before(before);
  described.mutable_files()->Add(state.files.begin() + before, state.files.end());
  standpoint.set_evaluated(stepper.evaluated());
  const auto& records = stepper.records();
  standpoint.mutable_records()->Assign(records.end() - std::min<ptrdiff_t>(std::ssize(records), 2),
                                       records.end());
  standpoint.set_workers(roster.workers());
  return true;
}

}  // namespace pawl
