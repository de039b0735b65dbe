#ifndef PAWL_PS_SHARD_PUBLISHED_WEIGHTS_H_
#define PAWL_PS_SHARD_PUBLISHED_WEIGHTS_H_

#include <cstdint>
#include <optional>
#include <span>

#include "common/model/narrowing.h"
#include "common/transport/shared_memory.h"

namespace pawl {

// The copy of a shard's weights that the workers of its host have mapped. It is a copy because the
// shard's own arrays move whenever a snapshot pins them, and may be wider than what is pulled.
class PublishedWeights {
 public:
  static Result<PublishedWeights> Make(const Plan& plan, uint32_t shard);

  const proto::Segment& name() const { return segment_.name(); }

  // Sets how writes round. Returns whether every parcel must be written anew.
  bool Expect(Narrowing narrowing);
  // Threads may write different parcels at once.
  void Write(const Parcel& parcel, std::span<const float> weights);

 private:
  PublishedWeights(Segment segment, Buffer values)
      : segment_(std::move(segment)), values_(std::move(values)) {}

  Segment segment_;
  Buffer values_;
  std::optional<Narrowing> narrowing_;
};

}  // namespace pawl

#endif  // PAWL_PS_SHARD_PUBLISHED_WEIGHTS_H_
