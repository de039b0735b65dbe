#include "common/model/narrowing.h"

#include <algorithm>

namespace pawl {
namespace {

size_t PackedChunkSize(const Plan& plan, const Chunk& chunk) {
  return plan.rules[chunk.tensor].buffer() ? chunk.size : PackedBf16Size(chunk.size);
}

Scaled ScaledChunk(const Plan& plan, const Parcel& parcel, const Chunk& chunk, Scaled whole) {
  return {chunk.In(parcel, whole.values), plan.rules[chunk.tensor].Weighted(whole.factor)};
}

}  // namespace

void RoundParcel(const Plan& plan, const Parcel& parcel, Scaled values, std::span<float> rounded) {
  for (const Chunk& chunk : plan.layout.ChunksOf(parcel)) {
    const Scaled part = ScaledChunk(plan, parcel, chunk, values);
    if (plan.rules[chunk.tensor].buffer()) {
      Sum({part}, chunk.In(parcel, rounded));
    } else {
      RoundToBf16(part, chunk.In(parcel, rounded));
    }
  }
}

size_t PackedSize(const Plan& plan, const Parcel& parcel) {
  size_t size = 0;
  for (const Chunk& chunk : plan.layout.ChunksOf(parcel)) size += PackedChunkSize(plan, chunk);
  return size;
}

Buffer PackParcel(const Plan& plan, const Parcel& parcel, Scaled values, BufferPool& pool) {
  Buffer packed = pool.Take(PackedSize(plan, parcel));
  std::span<float> rest = packed.mutable_values();
  for (const Chunk& chunk : plan.layout.ChunksOf(parcel)) {
    const Scaled part = ScaledChunk(plan, parcel, chunk, values);
    const std::span<float> out = rest.first(PackedChunkSize(plan, chunk));
    rest = rest.subspan(out.size());
    if (plan.rules[chunk.tensor].buffer()) {
      Sum({part}, out);
    } else {
      PackBf16(part, out);
    }
  }
  return packed;
}

void UnpackParcel(const Plan& plan, const Parcel& parcel, std::span<const float> packed,
                  std::span<float> values) {
  for (const Chunk& chunk : plan.layout.ChunksOf(parcel)) {
    const std::span<const float> part = packed.first(PackedChunkSize(plan, chunk));
    packed = packed.subspan(part.size());
    if (plan.rules[chunk.tensor].buffer()) {
      std::ranges::copy(part, chunk.In(parcel, values).begin());
    } else {
      UnpackBf16(part, chunk.In(parcel, values));
    }
  }
}

bool UnpackPulled(const Plan& plan, const Parcel& parcel, uint64_t step,
                  std::span<const float> payload, std::span<float> model) {
  const bool narrow = plan.NarrowsWeights(step);
  if (payload.size() != (narrow ? PackedSize(plan, parcel) : parcel.size)) return false;
  if (narrow) {
    UnpackParcel(plan, parcel, payload, parcel.In({}, model));
  } else {
    CopyPart(payload, parcel.In({}, model), model.size());
  }
  return true;
}

}  // namespace pawl
