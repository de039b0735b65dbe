#ifndef PAWL_WORKER_DATA_SOURCE_BYTE_STREAM_H_
#define PAWL_WORKER_DATA_SOURCE_BYTE_STREAM_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

#include "common/base/status.h"
#include "common/os/descriptor.h"

namespace pawl {

// The contents of a data file, in order, and decompressed if they start as gzip does. Failures are
// kBadInput and leave it to the caller to name the file.
class ByteStream {
 public:
  // A regular file only: every worker reads it again, and a pipe could block for ever.
  static Result<std::unique_ptr<ByteStream>> OpenFile(const std::filesystem::path& path);

  ByteStream(Descriptor file, uint64_t size) : file_(std::move(file)), size_(size) {}
  virtual ~ByteStream() = default;

  // Fills `out`, or returns a smaller count at the end.
  virtual Result<size_t> Read(std::span<uint8_t> out);

  // The size before decompression.
  uint64_t stored_bytes() const { return size_; }
  // How many of those have been read.
  uint64_t stored_bytes_read() const { return position_; }

 private:
  Descriptor file_;
  uint64_t size_;
  uint64_t position_ = 0;
};

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_SOURCE_BYTE_STREAM_H_
