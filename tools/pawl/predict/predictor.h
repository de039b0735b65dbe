#ifndef PAWL_TOOLS_PAWL_PREDICT_PREDICTOR_H_
#define PAWL_TOOLS_PAWL_PREDICT_PREDICTOR_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/os/thread_team.h"
#include "ps/checkpoint/format/reader.h"
#include "tools/pawl/predict/held_rows.h"
#include "tools/pawl/predict/request.h"
#include "worker/device/host/host_device.h"
#include "worker/models/built_in.h"

namespace pawl {

// A checkpoint's built-in model, on all cores. One thread computes all of a batch, so no result
// depends on how many there are.
class Predictor {
 public:
  // Of the ids in all the samples so far, with their repeats.
  struct IdCounts {
    // "3 of 4 ids (75%) have no row in the checkpoint, and count as zeros"
    std::string Describe() const;

    uint64_t all = 0;
    uint64_t unknown = 0;
  };

  // kBadInput as for ServingJob.
  static Result<std::unique_ptr<Predictor>> Open(const ServingRequest& request);

  const LoadedJob& job() const { return job_; }
  uint64_t step() const { return reader_.manifest().step(); }
  int64_t width() const { return width_; }
  int32_t classes() const { return classes_; }
  IdCounts ids() const { return {all_ids_, unknown_ids_}; }
  // Whether each of the calls below reads a table from end to end, and so should get many samples.
  bool rereads_tables() const;

  // These are as BuiltInModel's, for each batch. `take` gets the batch's index and its result, on
  // any thread and in any order. kCancelled after a stop signal.
  Status Predict(std::span<Batch> batches,
                 const std::function<void(size_t, std::vector<double>)>& take);
  Status Evaluate(std::span<Batch> batches, const std::function<void(size_t, SliceReport)>& take);

 private:
  // What one thread computes with.
  struct Seat {
    HostDevice device;
    std::unique_ptr<BuiltInModel> model;
  };

  Predictor(CheckpointReader reader, LoadedJob job)
      : reader_(std::move(reader)), job_(std::move(job)) {}
  Status FindShape();
  Status Load();
  Status Lacks(std::string_view name) const;
  template <typename Value>
  Status Spread(std::span<Batch> batches,
                Result<Value> (BuiltInModel::*compute)(Weights, const LookUpRows&, Batch&),
                const std::function<void(size_t, Value)>& take);

  CheckpointReader reader_;
  const LoadedJob job_;
  int64_t width_ = 0;
  int32_t classes_ = 2;
  ThreadTeam team_{UsableCores()};
  std::deque<Seat> seats_;
  std::vector<std::vector<float>> weights_;
  std::vector<HeldRows> tables_;
  std::atomic<uint64_t> all_ids_ = 0;
  std::atomic<uint64_t> unknown_ids_ = 0;
};

}  // namespace pawl

#endif  // PAWL_TOOLS_PAWL_PREDICT_PREDICTOR_H_
