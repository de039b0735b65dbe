#include "common/model/batching.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "common/base/random.h"

namespace pawl {
namespace {

constexpr uint64_t kShuffleStream = 1;
constexpr uint64_t kSliceStream = 2;
constexpr uint64_t kUpdateStream = 3;
constexpr uint64_t kMaxEvalSlices = 1 << 16;

uint64_t DivideRoundingUp(uint64_t a, uint64_t b) { return (a + b - 1) / b; }

// Element `position` of a random permutation of [0, count), in constant memory. A Feistel network
// permutes the next even power of two, and is applied again until the result is in range.
uint64_t Permute(uint64_t position, uint64_t count, uint64_t key) {
  constexpr uint64_t kRounds = 8;
  const int half_bits = std::max(2, static_cast<int>(std::bit_width(count - 1) + 1) / 2);
  const uint64_t mask = (uint64_t{1} << half_bits) - 1;
  do {
    uint64_t left = position >> half_bits;
    uint64_t right = position & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left ^= Scramble(key + round * kGoldenGamma + right) & mask;
      std::swap(left, right);
    }
    position = (left << half_bits) | right;
  } while (position >= count);
  return position;
}

}  // namespace

Batching::Batching(const proto::Job& job, uint64_t samples)
    : samples_(samples),
      batch_size_(job.train().batch_size()),
      slices_(job.train().mode() == proto::TrainSettings::ASYNC
                  ? 1
                  : std::max(1U, job.train().slices())),
      seed_(job.run().seed()),
      shuffle_(job.data().shuffle()),
      steps_per_epoch_(job.data().drop_last() ? samples / batch_size_
                                              : DivideRoundingUp(samples, batch_size_)),
      total_steps_(job.train().steps()) {
  if (job.train().has_steps()) return;
  constexpr uint64_t kMostSteps = std::numeric_limits<int64_t>::max();
  if (__builtin_mul_overflow(job.train().epochs(), steps_per_epoch_, &total_steps_) ||
      total_steps_ > kMostSteps) {
    total_steps_ = kMostSteps;
  }
}

uint64_t Batching::StepsOfFile(const proto::Job& job, uint64_t samples) {
  proto::Job by_epochs = job;
  by_epochs.mutable_train()->clear_steps();
  return Batching(by_epochs, samples).total_steps();
}

Batching Batching::OfFile(const proto::Job& job, const proto::DataFile& file) {
  Batching batching(job, file.samples());
  batching.first_shuffle_ = file.first_step();
  batching.total_steps_ = batching.steps_per_epoch_ == 0 ? 0 : file.steps();
  return batching;
}

uint64_t Batching::BatchSize(uint64_t step) const {
  return std::min(batch_size_, samples_ - step % steps_per_epoch_ * batch_size_);
}

uint32_t Batching::Slices(uint64_t step) const {
  return static_cast<uint32_t>(std::min<uint64_t>(slices_, BatchSize(step)));
}

uint64_t Batching::SliceSize(uint64_t step, uint32_t slice) const {
  const uint64_t batch = BatchSize(step);
  return batch / slices_ + (slice < batch % slices_ ? 1 : 0);
}

void Batching::FillSlice(uint64_t step, uint32_t slice, std::vector<int64_t>& indices,
                         uint64_t most) const {
  const uint64_t batch = BatchSize(step);
  uint64_t position = step % steps_per_epoch_ * batch_size_ + slice * (batch / slices_) +
                      std::min<uint64_t>(slice, batch % slices_);
  const uint64_t key = DeriveSeed(DeriveSeed(seed_, kShuffleStream), first_shuffle_ + Epoch(step));
  indices.resize(std::min(SliceSize(step, slice), most));
  for (int64_t& index : indices) {
    index = static_cast<int64_t>(shuffle_ ? Permute(position, samples_, key) : position);
    ++position;
  }
}

uint64_t Batching::SliceSeed(uint64_t step, uint32_t slice) const {
  return DeriveSeed(DeriveSeed(DeriveSeed(seed_, kSliceStream), step), slice);
}

uint64_t Batching::UpdateSeed(uint64_t step, bool evaluation) const {
  return DeriveSeed(DeriveSeed(DeriveSeed(seed_, kUpdateStream), step), evaluation ? 1 : 0);
}

uint64_t Batching::EvalStride(uint64_t eval_samples) const {
  return std::max(DivideRoundingUp(batch_size_, slices_),
                  DivideRoundingUp(eval_samples, kMaxEvalSlices));
}

uint32_t Batching::EvalSlices(uint64_t eval_samples) const {
  return static_cast<uint32_t>(DivideRoundingUp(eval_samples, EvalStride(eval_samples)));
}

uint64_t Batching::EvalSliceSize(uint64_t eval_samples, uint32_t slice) const {
  const uint64_t stride = EvalStride(eval_samples);
  return std::min(stride, eval_samples - slice * stride);
}

void Batching::FillEvalSlice(uint64_t eval_samples, uint32_t slice, std::vector<int64_t>& indices,
                             uint64_t most) const {
  indices.resize(std::min(EvalSliceSize(eval_samples, slice), most));
  std::iota(indices.begin(), indices.end(), static_cast<int64_t>(slice * EvalStride(eval_samples)));
}

}  // namespace pawl
