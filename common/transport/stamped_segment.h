#ifndef PAWL_COMMON_TRANSPORT_STAMPED_SEGMENT_H_
#define PAWL_COMMON_TRANSPORT_STAMPED_SEGMENT_H_

#include <cstdint>
#include <span>
#include <vector>

#include "common/transport/shared_memory.h"

namespace pawl {

// Shared memory whose maker writes it again without waiting for its readers. A stamp tells a reader
// whether its copy is whole.
class StampedSegment {
 public:
  static Result<StampedSegment> Create(uint64_t elements, std::vector<Extent> used);
  static Result<StampedSegment> Open(const proto::Segment& name, uint64_t elements);

  const proto::Segment& name() const { return segment_.name(); }

  // For its maker, which writes between these two calls. `stamp` is not 0.
  Buffer BeginWriting();
  void EndWriting(uint64_t stamp);

  std::span<const float> values() const { return values_.values(); }
  // If it has that stamp before a copy and after it, the copy is whole.
  bool Has(uint64_t stamp) const;

 private:
  static Result<StampedSegment> Map(Result<Segment> segment, uint64_t elements);
  StampedSegment(Segment segment, Buffer values, Buffer stamp)
      : segment_(std::move(segment)), values_(std::move(values)), stamp_(std::move(stamp)) {}

  Segment segment_;
  Buffer values_;
  Buffer stamp_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_TRANSPORT_STAMPED_SEGMENT_H_
