#include "ps/checkpoint/tensors/tensor_bytes.h"

#include <algorithm>
#include <vector>

#include "common/model/model_spec.h"

namespace pawl {
namespace {

Status ReadSavedBytes(CheckpointReader& reader, int tensor, uint64_t offset,
                      std::span<std::byte> bytes) {
  const bool exact = IsExact(reader.Spec(tensor));
  const uint64_t chunk_bytes = exact ? kChunkElements : kChunkBytes;
  std::vector<float> chunk;
  while (!bytes.empty()) {
    const uint64_t index = offset / chunk_bytes;
    const uint64_t skipped = offset % chunk_bytes;
    const size_t count = std::min(bytes.size(), chunk_bytes - skipped);
    chunk.resize(reader.ChunkSize(tensor, index));
    PAWL_RETURN_IF_ERROR(reader.ReadChunk({tensor, 0}, index, chunk));
    if (exact) {
      std::ranges::transform(std::span(chunk).subspan(skipped, count), bytes.begin(),
                             [](float value) { return std::byte{static_cast<uint8_t>(value)}; });
    } else {
      std::ranges::copy(std::as_bytes(std::span(chunk)).subspan(skipped, count), bytes.begin());
    }
    bytes = bytes.subspan(count);
    offset += count;
  }
  return {};
}

Status ReadConverted(const TensorBytes& source, const std::string& dtype, uint64_t offset,
                     std::span<std::byte> bytes) {
  if (!IsFloatDtype(source.dtype) || !IsFloatDtype(dtype)) {
    return Status::BadInput(fmt::format("tensor '{}' has dtype {}, not {}", source.name,
                                        source.dtype.substr(0, 20),
                                        IsFloatDtype(dtype) ? "F32, F16, BF16 or F64" : dtype));
  }
  const uint64_t from = DtypeBytes(source.dtype);
  const uint64_t to = DtypeBytes(dtype);
  std::vector<std::byte> values(bytes.size() / to * from);
  PAWL_RETURN_IF_ERROR(source.read(offset / to * from, values));
  return ConvertFloats(source.dtype, values, dtype, bytes) ? Status()
                                                           : TooLarge(source.name, dtype);
}

}  // namespace

TensorBytes TensorBytes::Of(CheckpointReader& reader, int tensor) {
  return {reader.Spec(tensor).name(), DtypeOf(reader.Spec(tensor)),
          [&reader, tensor](uint64_t offset, std::span<std::byte> bytes) {
            return ReadSavedBytes(reader, tensor, offset, bytes);
          }};
}

TensorBytes TensorBytes::Of(FileReader& file, const SafeTensor& tensor) {
  return {tensor.spec.name(), tensor.dtype,
          [&file, start = tensor.offset](uint64_t offset, std::span<std::byte> bytes) {
            return file.Read(start + offset, {reinterpret_cast<char*>(bytes.data()), bytes.size()});
          }};
}

TensorBytes TensorBytes::As(const std::string& other) const {
  if (other == dtype) return *this;
  return {name, other, [source = *this, other](uint64_t offset, std::span<std::byte> bytes) {
            return ReadConverted(source, other, offset, bytes);
          }};
}

Status TensorBytes::ReadChunk(const proto::TensorSpec& target, uint64_t index,
                              std::span<float> chunk) const {
  const TensorBytes converted = As(DtypeOf(target));
  if (!IsExact(target)) return ReadPaddedChunk(converted.read, ByteCount(target), index, chunk);
  std::vector<std::byte> bytes(chunk.size());
  PAWL_RETURN_IF_ERROR(converted.read(index * kChunkElements, bytes));
  std::ranges::transform(bytes, chunk.begin(),
                         [](std::byte byte) { return std::to_integer<uint8_t>(byte); });
  return {};
}

Status TooLarge(const std::string& tensor, const std::string& dtype) {
  return Status::BadInput(
      fmt::format("tensor '{}' has a value that is too large for {}", tensor, dtype));
}

proto::TensorSpec AsNumbers(const proto::TensorSpec& tensor) {
  proto::TensorSpec numbers = tensor;
  if (tensor.form() != proto::TensorSpec::BYTES) return numbers;
  numbers.clear_form();
  if (IsFloatDtype(tensor.dtype()) && DtypeBytes(tensor.dtype()) <= sizeof(float)) {
    numbers.clear_dtype();
  } else {
    numbers.set_buffer(true);
  }
  return numbers;
}

}  // namespace pawl
