#include "common/transport/stamped_segment.h"

#include <atomic>

namespace pawl {
namespace {

constexpr uint64_t kBeingWritten = 0;

Extent StampAfter(uint64_t elements) { return {elements + elements % 2, 2}; }

uint64_t WithStamp(uint64_t elements) {
  return StampAfter(elements).offset + StampAfter(elements).size;
}

std::atomic_ref<uint64_t> StampIn(const Buffer& memory) {
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(const_cast<float*>(memory.values().data())));
}

}  // namespace

Result<StampedSegment> StampedSegment::Create(uint64_t elements, std::vector<Extent> used) {
  used.push_back(StampAfter(elements));
  return Map(Segment::Create(WithStamp(elements), used), elements);
}

Result<StampedSegment> StampedSegment::Open(const proto::Segment& name, uint64_t elements) {
  return Map(Segment::Open(name, WithStamp(elements)), elements);
}

Result<StampedSegment> StampedSegment::Map(Result<Segment> segment, uint64_t elements) {
  PAWL_RETURN_IF_ERROR(segment.status());
  PAWL_ASSIGN_OR_RETURN(const Buffer memory, segment->Map());
  const Extent stamp = StampAfter(elements);
  return StampedSegment(*std::move(segment), memory.Part(0, elements),
                        memory.Part(stamp.offset, stamp.size));
}

Buffer StampedSegment::BeginWriting() {
  StampIn(stamp_).store(kBeingWritten);
  __sync_synchronize();
  return values_;
}

void StampedSegment::EndWriting(uint64_t stamp) { StampIn(stamp_).store(stamp); }

bool StampedSegment::Has(uint64_t stamp) const {
  __sync_synchronize();
  return StampIn(stamp_).load() == stamp;
}

}  // namespace pawl
