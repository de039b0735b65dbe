#include "worker/data/idx/idx.h"

#include <algorithm>
#include <array>
#include <bit>
#include <tuple>
#include <type_traits>

namespace pawl {
namespace {

constexpr uint64_t kIdxReadBytes = 1 << 20;
// The first allocation is at most this many times the size of the file.
constexpr uint64_t kPlausibleCompression = 8;

template <typename T>
T LoadBigEndian(const uint8_t* bytes) {
  std::array<uint8_t, sizeof(T)> copy;
  std::copy_n(bytes, sizeof(T), copy.begin());
  if constexpr (std::endian::native == std::endian::little) std::ranges::reverse(copy);
  return std::bit_cast<T>(copy);
}

// Calls `function` with a zero of the C++ type for `type`, or not at all for an unknown one.
template <typename Function>
void WithIdxType(IdxArray::Type type, Function function) {
  switch (type) {
    case IdxArray::Type::kUint8:
      return function(uint8_t{});
    case IdxArray::Type::kInt8:
      return function(int8_t{});
    case IdxArray::Type::kInt16:
      return function(int16_t{});
    case IdxArray::Type::kInt32:
      return function(int32_t{});
    case IdxArray::Type::kFloat32:
      return function(float{});
    case IdxArray::Type::kFloat64:
      return function(double{});
  }
}

Result<std::array<uint8_t, 4>> ReadHeaderWord(ByteStream& stream) {
  std::array<uint8_t, 4> word = {};
  PAWL_ASSIGN_OR_RETURN(const size_t count, stream.Read(word));
  if (count < word.size()) return Status::BadInput("it is truncated inside its idx header");
  return word;
}

}  // namespace

Result<IdxArray> IdxArray::Read(ByteStream& stream, const std::function<bool()>& cancelled) {
  if (stream.stored_bytes() == 0) return Status::BadInput("it is empty");
  IdxArray array;
  PAWL_RETURN_IF_ERROR(array.ReadHeader(stream));
  PAWL_RETURN_IF_ERROR(array.ReadValues(stream, cancelled));
  return array;
}

// Two zero bytes, the type, the number of dimensions, and then each dimension in four bytes.
Status IdxArray::ReadHeader(ByteStream& stream) {
  PAWL_ASSIGN_OR_RETURN(const auto magic, ReadHeaderWord(stream));
  type_ = static_cast<Type>(magic[2]);
  uint64_t value_bytes = 0;
  WithIdxType(type_, [&](auto zero) { value_bytes = sizeof(zero); });
  if (magic[0] != 0 || magic[1] != 0 || value_bytes == 0 || magic[3] == 0) {
    return Status::BadInput(fmt::format("it is not an idx file: it starts with 0x{:08x}",
                                        LoadBigEndian<uint32_t>(magic.data())));
  }
  uint64_t total_bytes = value_bytes;
  for (int i = 0; i < magic[3]; ++i) {
    PAWL_ASSIGN_OR_RETURN(const auto word, ReadHeaderWord(stream));
    shape_.push_back(LoadBigEndian<uint32_t>(word.data()));
    if (shape_.back() == 0) {
      return Status::BadInput(i == 0 ? "it has no samples" : "its samples have no values");
    }
    if (__builtin_mul_overflow(total_bytes, shape_.back(), &total_bytes)) {
      return Status::BadInput("its header declares more than 2^64 bytes");
    }
  }
  bytes_per_sample_ = total_bytes / samples();
  values_per_sample_ = bytes_per_sample_ / value_bytes;
  return {};
}

Status IdxArray::ReadValues(ByteStream& stream, const std::function<bool()>& cancelled) {
  const uint64_t declared = samples() * bytes_per_sample_;
  uint64_t capacity = 0;
  for (uint64_t filled = 0; filled < declared;) {
    if (cancelled()) return Status::Cancelled("cancelled");
    if (filled == capacity) {
      capacity =
          std::min(declared, std::max(2 * capacity, kPlausibleCompression * stream.stored_bytes()));
      void* grown = std::realloc(bytes_.get(), capacity);
      if (grown == nullptr) {
        return Status::BadInput(fmt::format("its {} bytes do not fit in memory", declared));
      }
      std::ignore = bytes_.release();
      bytes_.reset(static_cast<uint8_t*>(grown));
    }
    const uint64_t wanted = std::min(kIdxReadBytes, capacity - filled);
    PAWL_ASSIGN_OR_RETURN(const size_t count, stream.Read({bytes_.get() + filled, wanted}));
    filled += count;
    if (count < wanted) {
      return Status::BadInput(
          fmt::format("it is truncated: its header declares {} bytes of values, and it has {}",
                      declared, filled));
    }
  }
  // Reading on also makes gzip verify its checksum.
  std::array<uint8_t, 1> extra = {};
  PAWL_ASSIGN_OR_RETURN(const size_t count, stream.Read(extra));
  if (count == 0) return {};
  return Status::BadInput(
      fmt::format("there are extra bytes after the {} that its header declares", declared));
}

double IdxArray::At(uint64_t position) const {
  double value = 0;
  WithIdxType(type_, [&]<typename T>(T) {
    value = static_cast<double>(LoadBigEndian<T>(bytes_.get() + position * sizeof(T)));
  });
  return value;
}

void IdxArray::DecodeSample(uint64_t sample, float* out) const {
  const uint8_t* bytes = bytes_.get() + sample * bytes_per_sample_;
  const uint64_t count = values_per_sample_;
  WithIdxType(type_, [&]<typename T>(T) {
    for (uint64_t i = 0; i < count; ++i) {
      if constexpr (std::is_same_v<T, uint8_t>) {
        out[i] = static_cast<float>(bytes[i]) / 255;
      } else {
        out[i] = static_cast<float>(LoadBigEndian<T>(bytes + i * sizeof(T)));
      }
    }
  });
}

void IdxArray::Prefetch(uint64_t sample) const {
  constexpr uint64_t kLineBytes = 64;
  // The hardware follows a longer sample by itself.
  const uint64_t count = std::min(bytes_per_sample_, 16 * kLineBytes);
  const uint8_t* bytes = bytes_.get() + sample * bytes_per_sample_;
  for (uint64_t i = 0; i < count; i += kLineBytes) __builtin_prefetch(bytes + i);
}

}  // namespace pawl
