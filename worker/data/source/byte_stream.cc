#include "worker/data/source/byte_stream.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <limits>
#include <new>
#include <vector>

namespace pawl {
namespace {

constexpr std::array<uint8_t, 2> kGzipMagic = {0x1f, 0x8b};

Status BadFile(std::string_view action) {
  return Status::BadInput(SystemError(action, errno).message());
}

// Like gunzip, it joins consecutive members. Unlike gunzip, it refuses anything else after them.
class GzipStream final : public ByteStream {
 public:
  GzipStream(Descriptor file, uint64_t size) : ByteStream(std::move(file), size) {
    constexpr int kGzipOnly = 16;
    if (inflateInit2(&zlib_, MAX_WBITS + kGzipOnly) != Z_OK) throw std::bad_alloc();
  }
  GzipStream(const GzipStream&) = delete;
  GzipStream& operator=(const GzipStream&) = delete;
  ~GzipStream() override { inflateEnd(&zlib_); }

  Result<size_t> Read(std::span<uint8_t> out) override {
    size_t filled = 0;
    while (filled < out.size()) {
      if (zlib_.avail_in == 0) {
        PAWL_ASSIGN_OR_RETURN(zlib_.avail_in, ByteStream::Read(input_));
        zlib_.next_in = input_.data();
      }
      if (member_ended_) {
        if (zlib_.avail_in == 0) break;
        if (*zlib_.next_in != kGzipMagic[0]) {
          return Status::BadInput("there are extra bytes after the end of its gzip data");
        }
        inflateReset(&zlib_);
      }
      zlib_.next_out = out.data() + filled;
      zlib_.avail_out = std::min<size_t>(out.size() - filled, std::numeric_limits<uInt>::max());
      const int result = inflate(&zlib_, Z_NO_FLUSH);
      if (result == Z_BUF_ERROR) return Status::BadInput("it is truncated inside its gzip data");
      if (result != Z_OK && result != Z_STREAM_END) {
        return Status::BadInput(fmt::format("its gzip data is damaged ({})",
                                            zlib_.msg != nullptr ? zlib_.msg : zError(result)));
      }
      member_ended_ = result == Z_STREAM_END;
      filled = zlib_.next_out - out.data();
    }
    return filled;
  }

 private:
  std::vector<uint8_t> input_ = std::vector<uint8_t>(128 << 10);
  z_stream zlib_ = {};
  bool member_ended_ = false;
};

}  // namespace

Result<std::unique_ptr<ByteStream>> ByteStream::OpenFile(const std::filesystem::path& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat about = {};
  if (!file.valid() || fstat(file.get(), &about) != 0) return BadFile("cannot open it");
  if (!S_ISREG(about.st_mode)) return Status::BadInput("it is not a regular file");
  std::array<uint8_t, 2> start = {};
  if (pread(file.get(), start.data(), start.size(), 0) < 0) return BadFile("cannot read it");
  if (start == kGzipMagic) return {std::make_unique<GzipStream>(std::move(file), about.st_size)};
  return std::make_unique<ByteStream>(std::move(file), about.st_size);
}

Result<size_t> ByteStream::Read(std::span<uint8_t> out) {
  const ssize_t count = file_.Fill({reinterpret_cast<char*>(out.data()), out.size()});
  if (count < 0) return BadFile("cannot read it");
  position_ += count;
  return count;
}

}  // namespace pawl
