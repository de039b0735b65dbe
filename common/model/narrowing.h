#ifndef PAWL_COMMON_MODEL_NARROWING_H_
#define PAWL_COMMON_MODEL_NARROWING_H_

#include <span>

#include "common/base/buffer.h"
#include "common/math/vector_ops.h"
#include "common/model/plan.h"

// A parcel as bf16. Buffers are left as f32, since a constant must not change on its way. Every
// transport delivers the values that RoundParcel gives.
namespace pawl {

// `values` is as long as the parcel, and so is `rounded`.
void RoundParcel(const Plan& plan, const Parcel& parcel, Scaled values, std::span<float> rounded);

// In floats.
size_t PackedSize(const Plan& plan, const Parcel& parcel);
Buffer PackParcel(const Plan& plan, const Parcel& parcel, Scaled values, BufferPool& pool);
void UnpackParcel(const Plan& plan, const Parcel& parcel, std::span<const float> packed,
                  std::span<float> values);

// Puts a parcel that was pulled for that step in its place in the whole `model`, whether or not it
// came packed. Returns false, and does nothing, if it has the wrong size.
bool UnpackPulled(const Plan& plan, const Parcel& parcel, uint64_t step,
                  std::span<const float> payload, std::span<float> model);

}  // namespace pawl

#endif  // PAWL_COMMON_MODEL_NARROWING_H_
