#ifndef PAWL_WORKER_DATA_IDX_IDX_H_
#define PAWL_WORKER_DATA_IDX_IDX_H_

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "common/base/status.h"
#include "worker/data/source/byte_stream.h"

namespace pawl {

// The array in an idx file, with its values kept as the file stores them. It has at least one
// dimension and one value. The first dimension counts samples.
class IdxArray {
 public:
  enum class Type : uint8_t {
    kUint8 = 0x08,
    kInt8 = 0x09,
    kInt16 = 0x0b,
    kInt32 = 0x0c,
    kFloat32 = 0x0d,
    kFloat64 = 0x0e,
  };

  // Reads the whole stream. Memory follows the bytes that are there, whatever the header claims.
  // `cancelled` is asked once a megabyte and gives kCancelled; a bad file gives kBadInput.
  static Result<IdxArray> Read(ByteStream& stream, const std::function<bool()>& cancelled);

  Type type() const { return type_; }
  const std::vector<uint64_t>& shape() const { return shape_; }
  uint64_t samples() const { return shape_[0]; }
  uint64_t values_per_sample() const { return values_per_sample_; }

  // The value at a row-major position, exactly.
  double At(uint64_t position) const;
  // Writes values_per_sample() floats. Unsigned bytes are divided by 255.
  void DecodeSample(uint64_t sample, float* out) const;
  // Starts to bring a sample into the cache.
  void Prefetch(uint64_t sample) const;

 private:
  struct Free {
    void operator()(uint8_t* bytes) const { std::free(bytes); }
  };

  IdxArray() = default;
  Status ReadHeader(ByteStream& stream);
  Status ReadValues(ByteStream& stream, const std::function<bool()>& cancelled);

  Type type_ = Type::kUint8;
  std::vector<uint64_t> shape_;
  uint64_t values_per_sample_ = 1;
  uint64_t bytes_per_sample_ = 0;
  std::unique_ptr<uint8_t, Free> bytes_;  // From realloc, which grows large blocks without copying.
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_IDX_IDX_H_
