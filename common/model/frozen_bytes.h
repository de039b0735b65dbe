#ifndef PAWL_COMMON_MODEL_FROZEN_BYTES_H_
#define PAWL_COMMON_MODEL_FROZEN_BYTES_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "common/base/status.h"
#include "common/model/layout.h"

// A frozen tensor's bytes lie four to a float, with zeros after the last. So they are cut into
// chunks, hashed, sent and saved as any other tensor is, and a frozen f32 tensor has the same
// chunks as a trained one.
namespace pawl {

inline constexpr uint64_t kChunkBytes = kChunkElements * sizeof(float);

// Fills `bytes` from that offset in a tensor's row-major bytes.
using ByteReader = std::function<Status(uint64_t offset, std::span<std::byte> bytes)>;

// Chunk `index` of a tensor of `size` bytes.
Status ReadPaddedChunk(const ByteReader& read, uint64_t size, uint64_t index,
                       std::span<float> chunk);

// The hashes of all its chunks, end to end.
Result<std::string> HashFrozenChunks(const ByteReader& read, uint64_t size);

// What a tensor of the form HASH is known by.
Result<std::string> HashLocalTensor(const ByteReader& read, uint64_t size);

}  // namespace pawl

#endif  // PAWL_COMMON_MODEL_FROZEN_BYTES_H_
