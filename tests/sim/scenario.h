#ifndef PAWL_TESTS_SIM_SCENARIO_H_
#define PAWL_TESTS_SIM_SCENARIO_H_

#include <cstdint>
#include <optional>
#include <string>

#include "common/model/batching.h"
#include "proto/job.pb.h"
#include "proto/model.pb.h"

namespace pawl::sim {

// The cluster and the job that a seed stands for.
struct Scenario {
  enum class Weather {
    kCalm,      // No fault.
    kHarmless,  // Faults for which nobody may be blamed.
    kOneShard,  // One shard at a time is lost or frozen, which must repeat no step.
    kEverything,
  };

  // A worker that is faulty for good from some step on, however often it is restarted.
  struct BadWorker {
    enum class Kind { kFails, kLies };

    std::string name;
    Kind kind = Kind::kFails;
    uint64_t from_step = 0;
  };

  // What ends the run before train.steps, apart from train.patience.
  enum class EarlyEnd { kNothing, kStopInUpdate, kStopInEvaluation, kStreams };

  static Scenario FromSeed(uint64_t seed);

  bool async() const { return job.train().mode() == proto::TrainSettings::ASYNC; }

  bool has_twins() const { return job.cluster().replicas() > 1; }
  // Of the shard or the worker with this index. Shard 0 is on host 0.
  std::string HostOf(size_t index, bool shard) const;

  // What workers give the slice with this seed. Nothing if they leave it at its samples.
  std::optional<double> WeightOf(uint64_t slice_seed) const;
  double WeightOf(const Batching& batching, uint64_t step, uint32_t slice) const;
  double TotalWeight(const Batching& batching, uint64_t step) const;

  // The metric that train.monitor names.
  double ScoreAt(uint64_t step) const;

  proto::Job job;
  proto::ModelSpec model;
  uint64_t parcel_elements = 0;
  // If not 0, the run resumes from a checkpoint at this step.
  uint64_t first_step = 0;
  // A batch whose gradient is NaN on every worker, and which the job skips.
  std::optional<uint64_t> nan_step;
  std::optional<BadWorker> bad_worker;
  EarlyEnd early_end = EarlyEnd::kNothing;
  uint64_t early_step = 0;
  uint64_t ballast = 0;  // Floats in a replica's state that only make it longer.
  uint32_t hosts = 1;
  bool shares_memory = false;  // Within a host.
  bool weighted = false;
  // Whether all workers start with the same frozen bytes, and never change them.
  bool one_base = false;
  // Whether evicted processes are killed, or left to find out.
  bool supervised = false;
  double slowest_task_seconds = 0;
  Weather weather = Weather::kCalm;
};

}  // namespace pawl::sim

#endif  // PAWL_TESTS_SIM_SCENARIO_H_
