#ifndef PAWL_PS_OPTIMIZER_OPTIMIZER_H_
#define PAWL_PS_OPTIMIZER_OPTIMIZER_H_

#include <array>
#include <cstdint>
#include <span>

#include "common/math/vector_ops.h"
#include "common/model/plan.h"
#include "proto/job.pb.h"
#include "proto/wire.pb.h"
#include "ps/optimizer/optimizer_kernels.h"

namespace pawl {

// One chunk's weights, and its slots in the order of TensorRule::slots.
template <typename Float>
struct ChunkArrays {
  Float* weights = nullptr;
  std::array<Float*, kMaxSlots> slots = {};
};

// Of `size` values each, and only those that are not the same array.
void CopyArrays(const ChunkArrays<const float>& from, const ChunkArrays<float>& to, size_t slots,
                size_t size);

// The clipping factor of a tensor, or of a table, counted after the tensors.
inline double ClipOf(const proto::Commit& commit, int index) {
  return commit.clip(commit.clip_size() == 1 ? 0 : index);
}

struct UpdateScalars {
  double lr = 0;         // From the schedule, before the rule's multiplier.
  double clip = 1;       // Multiplies the gradient, together with the rule's multiplier.
  uint64_t updates = 0;  // How often this chunk was updated before.
  bool rows = false;     // Of a table, for which Adam is torch.optim.SparseAdam.
};

// One step of torch.optim's algorithm, or of TensorFlow's FTRL, with the same bits on every CPU.
class Updater {
 public:
  Updater(const proto::OptimizerSettings& settings, const TensorRule& rule,
          const UpdateScalars& scalars);

  // On a row as a table keeps it: its weights, and then each slot.
  void RunOnRow(std::span<const float> gradient, float* values) const;
  // On a chunk or a row. Each array of `to` is either the one in `from` or does not overlap it, and
  // is written whole.
  void Run(const Terms& gradient, const ChunkArrays<const float>& from,
           const ChunkArrays<float>& to) const;

 private:
  void RunRowwise(std::span<const float> gradient, float* weights, float& sum) const;

  UpdatePass pass_;
  size_t slots_;
  size_t first_slot_ = 0;
  size_t second_slot_ = 0;
  bool rowwise_ = false;
  bool idle_;  // It changes nothing.
};

}  // namespace pawl

#endif  // PAWL_PS_OPTIMIZER_OPTIMIZER_H_
