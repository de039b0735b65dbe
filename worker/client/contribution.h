#ifndef PAWL_WORKER_CLIENT_CONTRIBUTION_H_
#define PAWL_WORKER_CLIENT_CONTRIBUTION_H_

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "common/model/plan.h"
#include "proto/wire.pb.h"
#include "worker/client/exchange.h"
#include "worker/client/gradient_hashes.h"
#include "worker/client/worker_memory.h"

namespace pawl {

// Builds what a training task pushes: one slice's gradient, or the sum of a subtree of slices,
// added in the order that a shard would have.
//
// A first attempt leaves a lone slice as the program wrote it, and the shards scale and check it in
// the pass that adds it. A later attempt checks here, so that its outcome names the slice at once,
// and so does a task in async mode, which must not waste a turn.
class Contribution {
 public:
  // `plan` and `memory` outlive it. `first` is the slot for the task's first slice.
  Contribution(const Plan& plan, WorkerMemory& memory, const proto::Task& task,
               WorkerMemory::Slot& first);

  // The slice in hand.
  uint32_t slice() const { return slice_; }
  // For the tensor's gradient, or a buffer's new values. Not after Close.
  std::span<float> Output(size_t tensor);
  bool IsClosed(size_t tensor) const { return closed_[tensor]; }

  // Of the whole model, where Output's trained tensors lie.
  std::span<float> memory() { return Receiver().values.mutable_values(); }

  // What a program may do on its own device, to copy fewer bytes from there. The result is the
  // same.
  enum class Shortcut {
    kNone,
    kSum,   // It multiplies each slice by its Share, adds them along the tree, and gives the sum.
    kPack,  // It multiplies by the Share, and gives bf16 at the start of each tensor's Output.
  };
  // Takes the one that the slice in hand may, before any gradient is asked for. Once a slice has
  // taken kSum, the rest of the task must.
  Shortcut TakeShortcut(bool may_sum);
  uint32_t slices() const { return end_ - plan_.SlicesOf(task_).first; }
  bool took_shortcut() const { return taken_ != Shortcut::kNone; }
  // Before the one in hand.
  uint32_t slices_summed() const {
    return taken_ == Shortcut::kSum ? slice_ - plan_.SlicesOf(task_).first : 0;
  }
  bool OwesShortcut() const { return taken_ == Shortcut::kSum && !magnitudes_; }
  // With kSum, in the place of the slice's gradients: the largest magnitude in each that it has.
  void Withhold(std::map<size_t, float> magnitudes);
  bool IsLastSlice() const { return slice_ + 1 == end_; }

  // Gives the slice in hand another weight than its samples. Not after Close. With 0, it has no
  // gradients, whatever the program writes.
  void SetWeight(double weight);
  std::optional<double> weight() const { return weight_; }
  bool IsAnyClosed() const { return std::ranges::count(closed_, true) > 0; }
  // Whether the slice in hand has a gradient for any tensor, and whether all that it has are zero.
  bool HasGradient() const;
  bool AllGradientsZero();

  // The tensor will not change again in this slice. Appends the parcels that may now be pushed.
  void Close(size_t tensor, std::vector<uint32_t>& complete);
  // Closes every tensor. Returns true, with all the parcels that were left, after the task's last
  // slice. Otherwise it turns to the next.
  bool EndSlice(std::vector<uint32_t>& complete);

  // What the gradients of the slice in hand are multiplied by.
  float Share() const;
  // A tensor of the slice in hand that is unfit to push.
  std::optional<size_t> unfit() const { return unfit_; }
  // Valid for the parcels that are complete. In async mode it lacks the turn's step and attempt.
  Outgoing outgoing() const;
  // Null unless the task is audited.
  GradientHashes* hashes() { return hashes_ ? &*hashes_ : nullptr; }
  WorkerMemory::Slot& slot() const { return slot_; }
  // The shards have acknowledged all of it.
  void OnDelivered();

 private:
  struct Partial {
    uint32_t level = 0;
    Buffer values;
    std::vector<bool> present;  // By tensor.
    float share = 1;            // Still to be multiplied in.
  };

  void BeginSlice(const WorkerMemory::Slot& slot);
  // The one that gets the program's gradients.
  Partial& Receiver() { return taken_ == Shortcut::kSum ? stack_.front() : stack_.back(); }
  // Of the top of the stack.
  void Hash(size_t tensor);
  void NoteUnfit(size_t tensor);
  bool Prepare(size_t tensor);
  bool PrepareBuffer(size_t tensor);
  float ShareOfSamples() const;
  void MergeTop();
  std::span<float> Values(Partial& partial, size_t tensor) const;

  const Plan& plan_;
  WorkerMemory& memory_;
  const proto::Task task_;
  WorkerMemory::Slot& slot_;
  const bool lent_;
  uint32_t slice_;
  const uint32_t end_;
  const bool alone_;    // The task has one slice.
  const bool careful_;  // Values are scaled and checked as they are closed.

  std::vector<Partial> stack_;         // Levels fall towards the top, which is the slice in hand.
  std::optional<double> weight_;       // Of the slice in hand, if the program gave one.
  std::vector<bool> closed_;           // By tensor.
  std::vector<uint32_t> open_chunks_;  // By parcel.
  Shortcut taken_ = Shortcut::kNone;
  std::optional<std::map<size_t, float>> magnitudes_;  // Of the slice in hand, if it is withheld.
  std::optional<size_t> unfit_;
  std::optional<GradientHashes> hashes_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_CONTRIBUTION_H_
