#ifndef PAWL_PS_CHECKPOINT_TENSORS_TENSOR_BYTES_H_
#define PAWL_PS_CHECKPOINT_TENSORS_TENSOR_BYTES_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "common/model/frozen_bytes.h"
#include "ps/checkpoint/format/reader.h"
#include "ps/checkpoint/tensors/safetensors.h"

// Reads a stored tensor in another form or type than it was stored in.
namespace pawl {

// A tensor's weights as row-major bytes, however they are stored.
struct TensorBytes {
  // What they come from outlives them. The tensor is not local.
  static TensorBytes Of(CheckpointReader& reader, int tensor);
  static TensorBytes Of(FileReader& file, const SafeTensor& tensor);

  // The same values in another type, which is read by whole values. A read is kBadInput unless both
  // types are floats, and the values fit.
  TensorBytes As(const std::string& other) const;

  // Chunk `index` of a tensor of the same shape that is held as `target` says.
  Status ReadChunk(const proto::TensorSpec& target, uint64_t index, std::span<float> chunk) const;

  std::string name;
  std::string dtype;
  ByteReader read;
};

// The failure of a conversion that overflowed.
Status TooLarge(const std::string& tensor, const std::string& dtype);

// How to hold the tensor so that each float is a number: a value if it fits in one, or else a byte.
proto::TensorSpec AsNumbers(const proto::TensorSpec& tensor);

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_TENSORS_TENSOR_BYTES_H_
