#include "ps/shard/published_weights.h"

#include "common/model/narrowing.h"

namespace pawl {
Result<PublishedWeights> PublishedWeights::Make(const Plan& plan, uint32_t shard) {
  PAWL_ASSIGN_OR_RETURN(Segment segment,
                        Segment::Create(plan.layout.elements(), plan.layout.ExtentsOf(shard)));
  PAWL_ASSIGN_OR_RETURN(Buffer values, segment.Map());
  return PublishedWeights(plan, std::move(segment), std::move(values));
}

void PublishedWeights::Write(const Parcel& parcel, std::span<const float> weights) {
  const std::span<float> target = parcel.In({}, values_.mutable_values());
  if (narrow_ == true) {
    RoundParcel(*plan_, parcel, {weights}, target);
  } else {
    CopyPart(weights, target, values_.size());
  }
}

}  // namespace pawl
