#ifndef PAWL_COMMON_MODEL_BATCHING_H_
#define PAWL_COMMON_MODEL_BATCHING_H_

#include <cstdint>
#include <vector>

#include "proto/job.pb.h"
#include "proto/model.pb.h"

namespace pawl {

// Which samples each slice of each step holds: a pure function of the job and the sample count.
class Batching {
 public:
  // With data.drop_last there must be at least one whole batch.
  Batching(const proto::Job& job, uint64_t samples);

  // With data.follow, a file is batched by itself, and its steps count from its first.
  static uint64_t StepsOfFile(const proto::Job& job, uint64_t samples);
  static Batching OfFile(const proto::Job& job, const proto::DataFile& file);

  uint64_t total_steps() const { return total_steps_; }
  uint64_t steps_per_epoch() const { return steps_per_epoch_; }
  uint64_t Epoch(uint64_t step) const { return step / steps_per_epoch_; }
  uint64_t BatchSize(uint64_t step) const;
  // Not counting empty slices, which come last.
  uint32_t Slices(uint64_t step) const;
  uint64_t SliceSize(uint64_t step, uint32_t slice) const;
  // Replaces `indices` with the slice's samples, or with the first `most` of them.
  void FillSlice(uint64_t step, uint32_t slice, std::vector<int64_t>& indices,
                 uint64_t most = UINT64_MAX) const;
  // For the worker's own randomness, such as dropout.
  uint64_t SliceSeed(uint64_t step, uint32_t slice) const;

  // The same for a replica's own update, and for what it does with that step's evaluation.
  uint64_t UpdateSeed(uint64_t step, bool evaluation) const;

  // Evaluation takes its samples in order, in slices no larger than a training slice unless that
  // would make too many.
  uint32_t EvalSlices(uint64_t eval_samples) const;
  uint64_t EvalSliceSize(uint64_t eval_samples, uint32_t slice) const;
  void FillEvalSlice(uint64_t eval_samples, uint32_t slice, std::vector<int64_t>& indices,
                     uint64_t most = UINT64_MAX) const;

 private:
  uint64_t EvalStride(uint64_t eval_samples) const;

  uint64_t samples_;
  uint64_t batch_size_;
  uint32_t slices_;
  uint64_t seed_;
  bool shuffle_;
  uint64_t first_shuffle_ = 0;
  uint64_t steps_per_epoch_;
  uint64_t total_steps_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_MODEL_BATCHING_H_
