#include "ps/shard/published_weights.h"

#include <utility>

namespace pawl {

Result<PublishedWeights> PublishedWeights::Make(const Plan& plan, uint32_t shard) {
  PAWL_ASSIGN_OR_RETURN(Segment segment,
                        Segment::Create(plan.layout.elements(), plan.layout.ExtentsOf(shard)));
  PAWL_ASSIGN_OR_RETURN(Buffer values, segment.Map());
  return PublishedWeights(std::move(segment), std::move(values));
}

bool PublishedWeights::Expect(Narrowing narrowing) {
  const std::optional<Narrowing> before = std::exchange(narrowing_, narrowing);
  return !before || before->narrows() != narrowing.narrows();
}

void PublishedWeights::Write(const Parcel& parcel, std::span<const float> weights) {
  const std::span<float> target = parcel.In({}, values_.mutable_values());
  if (narrowing_->narrows()) {
    narrowing_->Round(parcel, {weights}, target);
  } else {
    CopyPart(weights, target, values_.size());
  }
}

}  // namespace pawl
