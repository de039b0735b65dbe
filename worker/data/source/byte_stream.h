#ifndef PAWL_WORKER_DATA_SOURCE_BYTE_STREAM_H_
#define PAWL_WORKER_DATA_SOURCE_BYTE_STREAM_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "common/base/status.h"
#include "common/os/descriptor.h"
#include "common/os/file_reader.h"

namespace pawl {

// The contents of a data file, in order, and decompressed if they start as gzip or zstd does.
// Failures are kBadInput, but for those of a store that may pass, and leave it to the caller to
// name the file.
class ByteStream {
 public:
  struct Input {
    Descriptor file;
    std::unique_ptr<FileReader> object;  // In its place, for a URL.
    uint64_t object_offset = 0;
    uint64_t size = 0;
    std::string start;                // Taken from `file`, and yet to be given.
    std::function<Status()> on_wait;  // Set if a read may block.
  };

  // A URL, or a regular file only: every worker reads it again, and a pipe could block for ever.
  static Result<std::unique_ptr<ByteStream>> OpenFile(const std::filesystem::path& path);
  // `on_wait` is called several times a second while nothing comes, and its failure ends the read.
  static Result<std::unique_ptr<ByteStream>> OpenStandardInput(std::function<Status()> on_wait);

  explicit ByteStream(Input input) : input_(std::move(input)) {}
  virtual ~ByteStream() = default;

  // Fills `out`, or returns a smaller count at the end.
  virtual Result<size_t> Read(std::span<uint8_t> out);

  virtual bool compressed() const { return false; }
  // The size before decompression, or 0 for standard input.
  uint64_t stored_bytes() const { return input_.size; }
  // How many bytes of the file have been read.
  uint64_t stored_bytes_read() const { return position_; }

 private:
  Input input_;
  uint64_t position_ = 0;
};

// A URL's file, with failures as ByteStream has them.
Result<std::unique_ptr<FileReader>> OpenDataObject(const std::filesystem::path& url);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_SOURCE_BYTE_STREAM_H_
