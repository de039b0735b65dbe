#include "common/model/narrowing.h"

#include <algorithm>

#include "common/base/random.h"
#include "common/math/int8_blocks.h"

namespace pawl {
namespace {

// Keeps rounding apart from other uses of run.seed. It spells "round".
constexpr uint64_t kRoundingStream = 0x726f756e64;
// In the place of a slice.
constexpr uint64_t kSumOfSlices = UINT64_MAX;

uint64_t RoundingSeed(const Plan& plan, uint64_t step, uint64_t slice) {
  return DeriveSeed(DeriveSeed(DeriveSeed(plan.job.run().seed(), kRoundingStream), step), slice);
}

}  // namespace

using proto::TrainSettings;

Narrowing Narrowing::OfGradient(const Plan& plan, uint64_t step, uint32_t slice) {
  return {plan, plan.job.train().gradient_dtype(), RoundingSeed(plan, step, slice)};
}

Narrowing Narrowing::OfPull(const Plan& plan, uint64_t step) {
  return {plan, plan.NarrowsWeights(step) ? plan.job.train().weight_dtype() : TrainSettings::F32,
          RoundingSeed(plan, step, kSumOfSlices)};
}

void Narrowing::Round(const Chunk& chunk, Scaled values, std::span<float> rounded) const {
  switch (DtypeOf(chunk)) {
    case TrainSettings::F32:
      Sum({values}, rounded);
      return;
    case TrainSettings::BF16:
      return RoundToBf16(values, rounded);
    case TrainSettings::INT8:
      return RoundToInt8(values, SeedOf(chunk), rounded);
  }
}

void Narrowing::Round(const Parcel& parcel, Scaled values, std::span<float> rounded) const {
  for (const Chunk& chunk : plan_->layout.ChunksOf(parcel))
    Round(chunk, PartOf(parcel, chunk, values), chunk.In(parcel, rounded));
}

size_t Narrowing::PackedSize(const Parcel& parcel) const {
  if (!narrows()) return parcel.size;
  size_t size = 0;
  for (const Chunk& chunk : plan_->layout.ChunksOf(parcel)) size += PackedSize(chunk);
  return size;
}

Buffer Narrowing::Pack(const Parcel& parcel, Scaled values, BufferPool& pool) const {
  Buffer packed = pool.Take(PackedSize(parcel));
  std::span<float> rest = packed.mutable_values();
  for (const Chunk& chunk : plan_->layout.ChunksOf(parcel)) {
    const Scaled part = PartOf(parcel, chunk, values);
    const std::span<float> out = rest.first(PackedSize(chunk));
    rest = rest.subspan(out.size());
    switch (DtypeOf(chunk)) {
      case TrainSettings::F32:
        Sum({part}, out);
        break;
      case TrainSettings::BF16:
        PackBf16(part, out);
        break;
      case TrainSettings::INT8:
        PackInt8(part, SeedOf(chunk), out);
    }
  }
  return packed;
}

void Narrowing::Unpack(const Parcel& parcel, std::span<const float> packed,
                       std::span<float> values) const {
  for (const Chunk& chunk : plan_->layout.ChunksOf(parcel)) {
    const std::span<const float> part = packed.first(PackedSize(chunk));
    const std::span<float> out = chunk.In(parcel, values);
    packed = packed.subspan(part.size());
    switch (DtypeOf(chunk)) {
      case TrainSettings::F32:
        std::ranges::copy(part, out.begin());
        break;
      case TrainSettings::BF16:
        UnpackBf16(part, out);
        break;
      case TrainSettings::INT8:
        UnpackInt8(part, out);
    }
  }
}

bool Narrowing::UnpackInto(const Parcel& parcel, std::span<const float> packed,
                           std::span<float> model) const {
  if (packed.size() != PackedSize(parcel)) return false;
  if (narrows()) {
    Unpack(parcel, packed, parcel.In({}, model));
  } else {
    CopyPart(packed, parcel.In({}, model), model.size());
  }
  return true;
}

Buffer Narrowing::Gather(const Parcel& parcel, std::span<const float> model,
                         BufferPool& pool) const {
  Buffer packed = pool.Take(PackedSize(parcel));
  float* out = packed.mutable_values().data();
  for (const Chunk& chunk : plan_->layout.ChunksOf(parcel)) {
    const bool halved = DtypeOf(chunk) == TrainSettings::BF16;
    const uint64_t offset = chunk.offset - (halved ? chunk.index * kChunkElements / 2 : 0);
    out = std::ranges::copy(model.subspan(offset, PackedSize(chunk)), out).out;
  }
  return packed;
}

Narrowing::Dtype Narrowing::DtypeOf(const Chunk& chunk) const {
  return plan_->rules[chunk.tensor].buffer() ? TrainSettings::F32 : dtype_;
}

size_t Narrowing::PackedSize(const Chunk& chunk) const {
  if (DtypeOf(chunk) == TrainSettings::F32) return chunk.size;
  return dtype_ == TrainSettings::BF16 ? PackedBf16Size(chunk.size) : PackedInt8Size(chunk.size);
}

uint32_t Narrowing::SeedOf(const Chunk& chunk) const {
  return static_cast<uint32_t>(DeriveSeed(seed_, chunk.offset));
}

Scaled Narrowing::PartOf(const Parcel& parcel, const Chunk& chunk, Scaled whole) const {
  return {chunk.In(parcel, whole.values), plan_->rules[chunk.tensor].Weighted(whole.factor)};
}

}  // namespace pawl
