#ifndef PAWL_COMMON_TRANSPORT_SHARED_SUM_H_
#define PAWL_COMMON_TRANSPORT_SHARED_SUM_H_

#include <cstdint>
#include <span>

#include "common/transport/shared_memory.h"

namespace pawl {

// A shard's part of the latest sum of gradients, for the replicas of its host. The shard does not
// wait for them before it writes the next, so a stamp tells a reader whether its copy is whole.
class SharedSum {
 public:
  static Result<SharedSum> Create(const Layout& layout, uint32_t shard);
  static Result<SharedSum> Open(const proto::Segment& name, const Layout& layout);

  const proto::Segment& name() const { return segment_.name(); }

  // For its maker, which writes between these two calls. `step` is the one that the sum led to.
  std::span<float> BeginWriting();
  void EndWriting(uint64_t step);

  std::span<const float> values() const { return memory_.values(); }
  // Whether it has that sum. If it has after a copy too, the copy is whole.
  bool Has(uint64_t step) const;

 private:
  static Result<SharedSum> Map(Result<Segment> segment);
  SharedSum(Segment segment, Buffer memory)
      : segment_(std::move(segment)), memory_(std::move(memory)) {}

  Segment segment_;
  Buffer memory_;  // Laid out as the model. The stamp is in the last two floats.
};

}  // namespace pawl

#endif  // PAWL_COMMON_TRANSPORT_SHARED_SUM_H_
