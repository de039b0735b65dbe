#ifndef PAWL_PS_SHARD_PARAMETERS_H_
#define PAWL_PS_SHARD_PARAMETERS_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "common/buffer.h"
#include "common/plan.h"
#include "proto/wire.pb.h"
#include "ps/checkpoint/shard_io.h"
#include "ps/checkpoint/shard_state.h"
#include "ps/shard/gradient_sum.h"

namespace pawl {

// One shard's part of the model, and the gradients of the attempt in progress.
class Parameters {
 public:
  // With `start.given` empty, the state is complete. Otherwise it awaits a worker's weights.
  Parameters(std::shared_ptr<const Plan> plan, uint32_t shard, InitialState start);

  // A copy of it is a snapshot: later steps write elsewhere.
  const ShardState& state() const { return state_; }
  uint32_t attempt() const { return attempt_; }
  bool awaiting_weights() const { return awaited_count_ > 0; }
  // Whether the attempt has all that it needs.
  bool ready() const { return incomplete_ == 0; }

  // Null unless this shard has that parcel.
  const Parcel* Find(uint32_t parcel) const;
  // Whether the push names a parcel of this shard and a node of this step, and fits them.
  bool Fits(const proto::Push& push, const Buffer& payload) const;

  // These take pushes that fit.
  void TakeInitialWeights(const proto::Push& push, const Buffer& payload);
  void TakeGradient(const proto::Push& push, Buffer payload);

  // Drops the gradients so far. An attempt that is skipped is ready at once.
  void BeginAttempt(uint32_t attempt, bool skip);

  // Applies the optimizer and begins the next step. Returns false, and does nothing, unless the
  // commit is for the attempt that is ready.
  bool Apply(const proto::Commit& commit);

  void DescribeReady(proto::ShardReport::Ready& ready) const;
  void DescribeMissing(proto::ShardReport& report) const;

  // The most memory that a shard needs for values.
  static uint64_t WorstCaseBytes(const Plan& plan, uint32_t shard);

 private:
  void Update(const Parcel& parcel, const PartialSum& gradient, const proto::Commit& commit);
  const std::vector<uint32_t>& owned() const { return plan_->layout.ParcelsOf(shard_); }

  std::shared_ptr<const Plan> plan_;
  uint32_t shard_;
  ShardState state_;
  BufferPool pool_;

  std::vector<bool> given_;    // By tensor.
  std::vector<bool> awaited_;  // By parcel.
  size_t awaited_count_ = 0;

  uint32_t attempt_ = 0;
  std::vector<GradientSum> sums_;  // By parcel; none if the attempt is skipped.
  size_t incomplete_ = 0;
};

}  // namespace pawl

#endif  // PAWL_PS_SHARD_PARAMETERS_H_
