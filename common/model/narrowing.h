#ifndef PAWL_COMMON_MODEL_NARROWING_H_
#define PAWL_COMMON_MODEL_NARROWING_H_

#include <cstdint>
#include <span>

#include "common/base/buffer.h"
#include "common/math/vector_ops.h"
#include "common/model/plan.h"

namespace pawl {

// How the values of one push or pull are rounded on their way: to bf16 or int8, or not at all.
// Buffers are left as f32, since a constant must not change. Every transport delivers the values
// that Round gives, and to round those again changes nothing.
class Narrowing {
 public:
  // `plan` outlives it.
  static Narrowing OfGradient(const Plan& plan, uint64_t step, uint32_t slice);
  // Of that step's weights, or for replicas of the sum that led to it.
  static Narrowing OfPull(const Plan& plan, uint64_t step);

  bool narrows() const { return dtype_ != proto::TrainSettings::F32; }

  // `values` is as long as the chunk or the parcel, and so is `rounded`, which may be the same.
  void Round(const Chunk& chunk, Scaled values, std::span<float> rounded) const;
  void Round(const Parcel& parcel, Scaled values, std::span<float> rounded) const;

  // In floats.
  size_t PackedSize(const Parcel& parcel) const;
  Buffer Pack(const Parcel& parcel, Scaled values, BufferPool& pool) const;
  // `packed` has that size.
  void Unpack(const Parcel& parcel, std::span<const float> packed, std::span<float> values) const;
  // Into the parcel's place in the whole `model`. Returns false, and does nothing, if `packed` has
  // the wrong size.
  bool UnpackInto(const Parcel& parcel, std::span<const float> packed,
                  std::span<float> model) const;

  // What Pack would give, from a whole `model` in which a GPU has packed each tensor as bf16, at
  // the start of its place.
  Buffer Gather(const Parcel& parcel, std::span<const float> model, BufferPool& pool) const;

 private:
  using Dtype = proto::TrainSettings::Dtype;

  Narrowing(const Plan& plan, Dtype dtype, uint64_t seed)
      : plan_(&plan), dtype_(dtype), seed_(seed) {}

  Dtype DtypeOf(const Chunk& chunk) const;
  size_t PackedSize(const Chunk& chunk) const;
  uint32_t SeedOf(const Chunk& chunk) const;
  Scaled PartOf(const Parcel& parcel, const Chunk& chunk, Scaled whole) const;

  const Plan* plan_;
  Dtype dtype_;
  uint64_t seed_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_MODEL_NARROWING_H_
