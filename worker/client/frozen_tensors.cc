#include "worker/client/frozen_tensors.h"

#include <algorithm>

#include "common/base/bytes.h"
#include "common/base/hash.h"

namespace pawl {

Status FrozenTensors::Add(size_t index, const Tensor& tensor, uint64_t size) {
  PAWL_ASSIGN_OR_RETURN(std::string hashes, HashFrozenChunks(tensor.read, size));
  tensors_[index] = {tensor.read, tensor.write, size, tensor.role == Tensor::Role::kLocal,
                     std::move(hashes)};
  return {};
}

std::string_view FrozenTensors::HashOf(const Chunk& chunk) const {
  return std::string_view(HashesOf(chunk.tensor)).substr(chunk.index * kHashBytes, kHashBytes);
}

Status FrozenTensors::Read(const Chunk& chunk, std::span<float> values) const {
  const Held& held = tensors_.at(chunk.tensor);
  return ReadPaddedChunk(held.read, held.size, chunk.index, values);
}

Status FrozenTensors::Replace(const Chunk& chunk, std::span<const float> values) {
  const std::string hash = Hash(BytesOf(values));
  if (hash == HashOf(chunk)) return {};
  Held& held = tensors_.at(chunk.tensor);
  const uint64_t offset = chunk.index * kChunkBytes;
  PAWL_RETURN_IF_ERROR(
      held.write(offset, std::as_bytes(values).first(std::min(kChunkBytes, held.size - offset))));
  held.hashes.replace(chunk.index * kHashBytes, kHashBytes, hash);
  return {};
}

Result<bool> FrozenTensors::Recheck(size_t tensor) {
  Held& held = tensors_.at(tensor);
  PAWL_ASSIGN_OR_RETURN(std::string hashes, HashFrozenChunks(held.read, held.size));
  if (hashes == held.hashes) return false;
  if (held.local) return true;
  held.hashes = std::move(hashes);
  ++version_;
  return true;
}

}  // namespace pawl
