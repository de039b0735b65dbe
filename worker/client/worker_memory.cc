#include "worker/client/worker_memory.h"

#include <algorithm>

#include "common/math/vector_ops.h"

namespace pawl {

void WorkerMemory::BeginGeneration() {
  if (std::exchange(has_windows_, false)) {
    ResetPages(weights());
    ++version_;
  }
  for (Slot& slot : slots_) {
    slot.retired = slot.segment.has_value();
    slot.exposed.reset();
  }
}

Result<WorkerMemory::Window> WorkerMemory::OpenWindow(const proto::Segment& name,
                                                      std::span<const Extent> extents, bool map) {
  PAWL_ASSIGN_OR_RETURN(const Segment segment, Segment::Open(name, weights_.size()));
  Window window;
  PAWL_ASSIGN_OR_RETURN(window.source, segment.Map());
  for (const Extent& extent : extents) {
    const Extent mapped = map ? segment.MapOver(weights(), extent) : Extent{extent.offset, 0};
    const uint64_t end = mapped.offset + mapped.size;
    for (const Extent& rest : {Extent{extent.offset, mapped.offset - extent.offset},
                               Extent{end, extent.offset + extent.size - end}}) {
      if (rest.size > 0) window.unmapped.push_back(rest);
    }
    has_windows_ = has_windows_ || mapped.size > 0;
  }
  ++version_;
  return window;
}

void WorkerMemory::Refresh(const Window& window) {
  for (const Extent& extent : window.unmapped) {
    std::ranges::copy(extent.In({}, window.source.values()), extent.In({}, weights()).begin());
  }
}

WorkerMemory::Slot& WorkerMemory::Take(uint64_t step, uint32_t attempt, bool prefer_shared) {
  Slot* best = nullptr;
  for (Slot& slot : slots_) {
    if (slot.exposed != std::pair(step, attempt)) slot.exposed.reset();
    if (slot.exposed || !slot.values.unique()) continue;
    if (best == nullptr ||
        (best->segment.has_value() != prefer_shared && slot.segment.has_value() == prefer_shared)) {
      best = &slot;
    }
  }
  if (best == nullptr) return slots_.emplace_back(Slot{MapPages(weights_.size())});
  if (std::exchange(best->retired, false)) {
    best->segment.reset();
    ResetPages(best->values.mutable_values());
    ++version_;
  }
  return *best;
}

void WorkerMemory::Release(Slot& slot) {
  if (slot.segment) return;
  ResetPages(slot.values.mutable_values());
  ++version_;
}

bool WorkerMemory::IsLending(const Slot& besides) const {
  return std::ranges::any_of(slots_,
                             [&](const Slot& slot) { return &slot != &besides && slot.exposed; });
}

Status WorkerMemory::Share(Slot& slot) {
  if (slot.segment) return {};
  const Extent all = {0, weights_.size()};
  PAWL_ASSIGN_OR_RETURN(Segment segment, Segment::Create(all.size, {&all, 1}));
  if (segment.MapOver(slot.values.mutable_values(), all).size == 0) {
    return SystemError("cannot map shared memory", errno);
  }
  slot.segment = std::move(segment);
  ++version_;
  return {};
}

}  // namespace pawl
