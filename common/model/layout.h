#ifndef PAWL_COMMON_MODEL_LAYOUT_H_
#define PAWL_COMMON_MODEL_LAYOUT_H_

#include <cstdint>
#include <span>
#include <vector>

#include "proto/model.pb.h"

namespace pawl {

// Part of the checkpoint format, and of the order in which norms are added.
inline constexpr uint64_t kChunkElements = 1 << 16;
// About 1 MiB. It affects speed alone.
inline constexpr uint64_t kParcelElements = 1 << 18;

// Offsets count floats in the model's tensors laid end to end.
struct Extent {
  // This one's part of `values`, which start where `outer` does.
  template <typename Float>
  std::span<Float> In(const Extent& outer, std::span<Float> values) const {
    return values.subspan(offset - outer.offset, size);
  }

  uint64_t offset = 0;
  uint64_t size = 0;
};

// Up to kChunkElements of one tensor.
struct Chunk : Extent {
  uint32_t tensor = 0;
  uint64_t index = 0;  // Within the tensor.
  uint32_t parcel = 0;
};

// Consecutive chunks that live on one shard and travel in one message.
struct Parcel : Extent {
  uint32_t shard = 0;
  uint32_t position = 0;  // Among the shard's parcels.
  uint32_t first_chunk = 0;
  uint32_t chunks = 0;
};

// Where each value of a model lives. Chunks depend on the model alone; parcels also depend on the
// number of shards. A shard may have no parcel, and an empty tensor has no chunk.
class Layout {
 public:
  // `model` has passed CheckModel. Its tensors of another form count as empty.
  Layout(const proto::ModelSpec& model, uint32_t shards, uint64_t parcel_elements = kParcelElements,
         proto::TensorSpec::Form form = proto::TensorSpec::FLOATS);

  uint64_t elements() const { return elements_; }
  uint32_t shards() const { return static_cast<uint32_t>(parcels_by_shard_.size()); }
  const std::vector<Extent>& tensors() const { return tensors_; }
  const std::vector<Chunk>& chunks() const { return chunks_; }
  const std::vector<Parcel>& parcels() const { return parcels_; }

  // Indices into parcels(), ascending.
  const std::vector<uint32_t>& ParcelsOf(uint32_t shard) const { return parcels_by_shard_[shard]; }
  std::span<const Chunk> ChunksOf(const Parcel& parcel) const {
    return std::span(chunks_).subspan(parcel.first_chunk, parcel.chunks);
  }
  std::span<const Chunk> ChunksOfTensor(size_t tensor) const {
    return {chunks_.data() + first_chunks_[tensor], chunks_.data() + first_chunks_[tensor + 1]};
  }
  // The shard's parcels, with neighbours joined.
  std::vector<Extent> ExtentsOf(uint32_t shard) const;

 private:
  uint64_t elements_ = 0;
  std::vector<Extent> tensors_;
  std::vector<Chunk> chunks_;
  std::vector<size_t> first_chunks_ = {0};  // By tensor, and one more.
  std::vector<Parcel> parcels_;
  std::vector<std::vector<uint32_t>> parcels_by_shard_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_MODEL_LAYOUT_H_
