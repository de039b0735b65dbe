#ifndef PAWL_WORKER_CLIENT_WORKER_MEMORY_H_
#define PAWL_WORKER_CLIENT_WORKER_MEMORY_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "common/base/buffer.h"
#include "common/os/pages.h"
#include "common/transport/shared_memory.h"
#include "worker/client/frozen_tensors.h"

namespace pawl {

// A worker's weights and gradients. They keep their addresses for as long as this lives, across
// incarnations, while the pages behind them may be private or shared.
class WorkerMemory {
 public:
  // Room for one gradient of the whole model.
  struct Slot {
    Buffer values;  // A copy of it keeps the slot from being taken again.
    std::optional<Segment> segment;
    // The step and attempt for which shards may be reading the segment.
    std::optional<std::pair<uint64_t, uint32_t>> exposed;
    bool retired = false;  // The segment belongs to a generation that has ended.
  };

  // One shard's weights, as they show through.
  struct Window {
    Buffer source;
    std::vector<Extent> unmapped;  // They share a page with another shard's, and are copied.
  };

  // `group` is the SharingGroup.
  WorkerMemory(uint64_t elements, std::string group)
      : group_(std::move(group)), weights_(MapPages(elements)) {}

  const std::string& group() const { return group_; }
  // Read-only wherever a window is mapped.
  std::span<float> weights() { return weights_.mutable_values(); }
  std::span<const float> weights() const { return weights_.values(); }
  // For a replica, which pulls sums here and maps no window: a reference that its program may keep.
  Buffer LendWeights() const { return weights_; }
  // If the program has kept it, later sums go to another address.
  void ReclaimWeights() {
    if (!weights_.empty() && !weights_.unique()) weights_ = MapPages(weights_.size());
  }
  FrozenTensors& frozen() { return frozen_; }
  // Counts the times that pages were replaced.
  uint64_t version() const { return version_; }
  // Changes whenever the weights do.
  uint64_t weights_version() const { return weights_version_; }
  void NoteNewWeights() { ++weights_version_; }

  // Lets go of all that was shared before. Weights that were mapped become zeros.
  void BeginGeneration();

  Result<Window> OpenWindow(const proto::Segment& name, std::span<const Extent> extents, bool map);
  void Refresh(const Window& window);

  // A slot that nobody reads. The weights of that step have been pulled, which shows that the
  // shards are done with every earlier one. The reference lasts as long as this.
  Slot& Take(uint64_t step, uint32_t attempt, bool prefer_shared);
  // Gives back the pages of a slot that will not be needed again soon.
  void Release(Slot& slot);
  // Whether another slot is exposed, so that to lend one more would need ever more slots.
  bool IsLending(const Slot& besides) const;
  // Gives the slot a segment, and so new contents, unless it has one.
  Status Share(Slot& slot);

 private:
  const std::string group_;
  Buffer weights_;
  FrozenTensors frozen_;
  bool has_windows_ = false;
  std::deque<Slot> slots_;
  uint64_t version_ = 0;
  uint64_t weights_version_ = 0;
};

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_WORKER_MEMORY_H_
