#include "common/model/frozen_bytes.h"

#include <algorithm>
#include <vector>

#include "common/base/bytes.h"
#include "common/base/hash.h"

namespace pawl {

Status ReadPaddedChunk(const ByteReader& read, uint64_t size, uint64_t index,
                       std::span<float> chunk) {
  const uint64_t offset = index * kChunkBytes;
  chunk.back() = 0;
  return read(offset, std::as_writable_bytes(chunk).first(std::min(kChunkBytes, size - offset)));
}

Result<std::string> HashFrozenChunks(const ByteReader& read, uint64_t size) {
  std::string hashes;
  std::vector<float> chunk;
  for (uint64_t offset = 0; offset < size; offset += kChunkBytes) {
    chunk.resize((std::min(kChunkBytes, size - offset) + sizeof(float) - 1) / sizeof(float));
    PAWL_RETURN_IF_ERROR(ReadPaddedChunk(read, size, offset / kChunkBytes, chunk));
    hashes += Hash(BytesOf(chunk));
  }
  return hashes;
}

Result<std::string> HashLocalTensor(const ByteReader& read, uint64_t size) {
  PAWL_ASSIGN_OR_RETURN(const std::string hashes, HashFrozenChunks(read, size));
  return Hash(hashes);
}

}  // namespace pawl
