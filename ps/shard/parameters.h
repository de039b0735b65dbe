#ifndef PAWL_PS_SHARD_PARAMETERS_H_
#define PAWL_PS_SHARD_PARAMETERS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "common/base/buffer.h"
#include "common/model/plan.h"
#include "common/os/thread_team.h"
#include "proto/wire.pb.h"
#include "ps/checkpoint/shard_io/shard_io.h"
#include "ps/checkpoint/shard_io/shard_state.h"
#include "ps/shard/frozen_parcels.h"
#include "ps/shard/gradient_sum.h"
#include "ps/shard/published_weights.h"
#include "ps/shard/spares.h"
#include "ps/tables/tables.h"

namespace pawl {

// One shard's part of the model, and the gradients of the attempt in progress.
//
// A commit is applied to a parcel when that parcel is first needed. So a pull is answered while the
// rest of the model waits its turn, and what is sent is still in the cache.
class Parameters {
 public:
  // With `start.given` empty, the state is complete. Otherwise it awaits a worker's weights.
  // `team` outlives this.
  Parameters(std::shared_ptr<const Plan> plan, uint32_t shard, InitialState start,
             std::shared_ptr<Tables> tables, ThreadTeam& team);

  uint64_t step() const { return state_.step; }
  uint32_t attempt() const { return attempt_; }
  bool skipping() const { return skipping_; }
  bool awaiting_weights() const { return awaited_count_ > 0 || !frozen_.complete(); }
  // Whether the attempt has all that it needs.
  bool ready() const {
    return completed_.size() == sums_.size() && (!row_sum_ || row_sum_->complete());
  }
  // They are always at this step.
  Tables& tables() const { return *tables_; }

  FrozenParcels& frozen() { return frozen_; }
  Spares& spares() { return spares_; }

  // Null unless this shard has that parcel.
  const Parcel* Find(uint32_t parcel) const;
  // Whether the push names parcels or rows of this shard and a node of its step, and fits them.
  bool Fits(const proto::Push& push, const Buffer& payload) const;

  // These take pushes that fit. For a push that names a segment, `payload` is all of that.
  void TakeInitialWeights(const proto::Push& push, const Buffer& payload);
  void TakeGradient(Incarnation worker, const proto::Push& push, Buffer payload);

  // Drops the gradients so far. An attempt that is skipped is ready at once.
  void BeginAttempt(uint32_t attempt, bool skip);

  // Begins the next step. Returns false, and does nothing, unless the commit is for the attempt
  // that is ready.
  bool Commit(const proto::Commit& commit);

  // Applies all that is left of the latest commit.
  void ApplyAll();
  // For a new generation: it forgets the attempt, and shares its weights anew.
  void Restart();

  // For the twin. The positions of the parcels whose sums are complete, as they became so.
  std::span<const uint32_t> completed() const { return completed_; }
  PartialSum SumAt(size_t position) { return sums_[position].Root(pool_); }
  // Null unless the model has tables, and the attempt is not skipped.
  RowSum* row_sum() { return row_sum_ ? &*row_sum_ : nullptr; }
  // In the twin. Returns whether the sum fits the parcel, which had none.
  bool SetSumAt(size_t position, PartialSum sum);

  // With replicas, after each commit: its sums, which are then not applied here.
  std::vector<GradientSum> TakeCommitted();
  // With replicas, whose snapshots take the place of the weights.
  ShardState& state() { return state_; }

  // The step's weights as they go over TCP.
  Buffer Weights(const Parcel& parcel);
  // Puts all of the step's weights in shared memory, and names it. A failure is for good.
  Result<proto::Segment> Publish();
  // It pins the buffers: later steps write elsewhere.
  ShardState Snapshot();
  // Nothing while the last commit has yet to be applied to the parcel.
  std::optional<std::span<const float>> Peek(const Parcel& parcel) const;

  void DescribeReady(proto::ShardReport::Ready& ready) const;
  void DescribeMissing(proto::ShardReport& report) const;

 private:
  PartialSum ToPartialSum(const Parcel& parcel, const proto::Push& push, Buffer payload);
  bool IsApplied(size_t position) const;
  void Apply(size_t position);
  // Uses threads if the parcels are many enough to pay for waking them.
  void ForEach(size_t parcels, const std::function<void(size_t)>& body);
  const std::vector<uint32_t>& owned() const { return plan_->layout.ParcelsOf(shard_); }
  const Parcel& At(size_t position) const { return plan_->layout.parcels()[owned()[position]]; }

  std::shared_ptr<const Plan> plan_;
  uint32_t shard_;
  FrozenParcels frozen_;
  ShardState state_;  // Without its frozen parcels.
  std::shared_ptr<Tables> tables_;
  Spares spares_;
  BufferPool pool_;
  ThreadTeam& team_;
  std::optional<Result<PublishedWeights>> published_;

  std::vector<bool> given_;    // By tensor.
  std::vector<bool> awaited_;  // By parcel.
  size_t awaited_count_ = 0;

  uint32_t attempt_ = 0;
  bool skipping_ = false;
  std::vector<GradientSum> sums_;  // By parcel; none if the attempt is skipped.
  std::vector<uint32_t> completed_;
  std::optional<RowSum> row_sum_;  // If the model has tables, and the attempt is not skipped.

  std::vector<proto::Census> censuses_;  // Once that is complete.
  proto::Commit commit_;
  std::vector<GradientSum> committed_;  // Each is cleared as it is applied.
};

}  // namespace pawl

#endif  // PAWL_PS_SHARD_PARAMETERS_H_
