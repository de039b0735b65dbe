#ifndef PAWL_TESTS_CUDA_CLIENT_MEMORY_H_
#define PAWL_TESTS_CUDA_CLIENT_MEMORY_H_

#include <algorithm>
#include <array>
#include <vector>

#include "common/os/pages.h"
#include "common/transport/shared_memory.h"
#include "tests/unit/worker/mlp_problem.h"

namespace pawl {

// A model's memory as a worker has it on a shard's host. The weights are a read-only mapping of the
// shard's, but for their first page, which is a private copy. Gradients take turns in two slots, of
// which one is shared. It outlives the device that pins it.
class ClientMemory {
 public:
  explicit ClientMemory(const MlpProblem& problem) {
    for (const auto& tensor : problem.weights) size_ += tensor.size();
    weights_ = MapPages(size_);
    for (Buffer& slot : slots_) slot = MapPages(size_);
    ReplacePages();
    NewVersion();
  }

  // As when a shard has restarted.
  void ReplacePages() {
    const Extent all = {0, size_};
    const Segment segment = *Segment::Create(size_, {&all, 1});
    shard_ = *segment.Map();
    ResetPages(weights_.mutable_values());
    mapped_ =
        Segment::Open(segment.name(), size_)->MapOver(weights_.mutable_values(), {1, size_ - 1});
    Segment::Create(size_, {&all, 1})->MapOver(slots_[0].mutable_values(), all);
    ResetPages(slots_[1].mutable_values());
  }
  void NewVersion() { ++version_; }

  // As MlpProblem::Solve, for a problem with the first one's widths. Each gradient is read at the
  // moment when it is said to be ready.
  Result<MlpProblem::Answer> Solve(
      const MlpProblem& problem, Device& device, const OnGradient& ready = [](size_t) {}) {
    const std::span<float> slot = slots_[turn_++ % slots_.size()].mutable_values();
    std::ranges::fill(slot, NAN);
    std::vector<std::span<const float>> weights;
    std::vector<std::span<float>> gradients;
    size_t offset = 0;
    for (const auto& tensor : problem.weights) {
      std::ranges::copy(tensor, &shard_.mutable_values()[offset]);
      weights.push_back(weights_.values().subspan(offset, tensor.size()));
      gradients.push_back(slot.subspan(offset, tensor.size()));
      offset += tensor.size();
    }
    std::copy_n(shard_.values().data(), size_ - mapped_.size, weights_.mutable_values().data());
    device.Pin(weights_.values(), Device::Use::kInput, version_);
    device.Pin(slot, Device::Use::kOutput, version_);
    MlpProblem::Answer answer = {.gradients = TensorValues(gradients.size())};
    const auto read = [&](size_t t) {
      answer.gradients[t].assign(gradients[t].begin(), gradients[t].end());
      ready(t);
    };
    Mlp model(device, problem.widths);
    PAWL_ASSIGN_OR_RETURN(answer.score,
                          model.Differentiate(weights, problem.batch, gradients, read));
    return answer;
  }

 private:
  size_t size_ = 0;
  Buffer shard_;
  Buffer weights_;
  Extent mapped_;
  std::array<Buffer, 2> slots_;
  size_t turn_ = 0;
  uint64_t version_ = 0;
};

}  // namespace pawl

#endif  // PAWL_TESTS_CUDA_CLIENT_MEMORY_H_
