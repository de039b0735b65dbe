#include "common/transport/shared_sum.h"

#include <atomic>
#include <vector>

namespace pawl {
namespace {

// No sum leads to step 0.
constexpr uint64_t kNoSum = 0;

Extent StampOf(const Layout& layout) { return {layout.elements() + layout.elements() % 2, 2}; }

std::atomic_ref<uint64_t> StampIn(const Buffer& memory) {
  return std::atomic_ref(
      *reinterpret_cast<uint64_t*>(const_cast<float*>(memory.values().last(2).data())));
}

}  // namespace

Result<SharedSum> SharedSum::Create(const Layout& layout, uint32_t shard) {
  std::vector<Extent> used = layout.ExtentsOf(shard);
  const Extent stamp = used.emplace_back(StampOf(layout));
  return Map(Segment::Create(stamp.offset + stamp.size, used));
}

Result<SharedSum> SharedSum::Open(const proto::Segment& name, const Layout& layout) {
  const Extent stamp = StampOf(layout);
  return Map(Segment::Open(name, stamp.offset + stamp.size));
}

Result<SharedSum> SharedSum::Map(Result<Segment> segment) {
  PAWL_RETURN_IF_ERROR(segment.status());
  PAWL_ASSIGN_OR_RETURN(Buffer memory, segment->Map());
  return SharedSum(*std::move(segment), std::move(memory));
}

std::span<float> SharedSum::BeginWriting() {
  StampIn(memory_).store(kNoSum);
  __sync_synchronize();
  return memory_.mutable_values();
}

void SharedSum::EndWriting(uint64_t step) { StampIn(memory_).store(step); }

bool SharedSum::Has(uint64_t step) const {
  __sync_synchronize();
  return StampIn(memory_).load() == step;
}

}  // namespace pawl
