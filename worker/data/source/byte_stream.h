#ifndef PAWL_WORKER_DATA_SOURCE_BYTE_STREAM_H_
#define PAWL_WORKER_DATA_SOURCE_BYTE_STREAM_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

#include "common/base/status.h"

namespace pawl {

// The contents of a data file, in order, and decompressed if they start as gzip does. Failures are
// kBadInput and leave it to the caller to name the file.
class ByteStream {
 public:
  // A regular file only: every worker reads it again, and a pipe could block for ever.
  static Result<std::unique_ptr<ByteStream>> OpenFile(const std::filesystem::path& path);
  // `bytes` outlive the stream.
  static std::unique_ptr<ByteStream> OpenMemory(std::span<const uint8_t> bytes);

  virtual ~ByteStream() = default;

  // Fills `out`, or returns a smaller count at the end.
  virtual Result<size_t> Read(std::span<uint8_t> out) = 0;

  // The size before decompression.
  virtual uint64_t stored_bytes() const = 0;
  // How many of those have been read.
  virtual uint64_t stored_bytes_read() const = 0;
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_SOURCE_BYTE_STREAM_H_
