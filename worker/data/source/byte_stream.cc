#include "worker/data/source/byte_stream.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <limits>
#include <new>
#include <vector>

#include "common/base/bytes.h"
#include "common/os/url.h"
#include "common/store/stores.h"

namespace pawl {
namespace {

constexpr std::string_view kGzipMagic = "\x1f\x8b";

Status BadFile(std::string_view action) {
  return Status::BadInput(SystemError(action, errno).message());
}

// Like gunzip, it joins consecutive members. Unlike gunzip, it refuses anything else after them.
class GzipStream final : public ByteStream {
 public:
  explicit GzipStream(Input input) : ByteStream(std::move(input)) {
    constexpr int kGzipOnly = 16;
    if (inflateInit2(&zlib_, MAX_WBITS + kGzipOnly) != Z_OK) throw std::bad_alloc();
  }
  GzipStream(const GzipStream&) = delete;
  GzipStream& operator=(const GzipStream&) = delete;
  ~GzipStream() override { inflateEnd(&zlib_); }

  bool compressed() const override { return true; }

  Result<size_t> Read(std::span<uint8_t> out) override {
    size_t filled = 0;
    while (filled < out.size()) {
      if (zlib_.avail_in == 0) {
        PAWL_ASSIGN_OR_RETURN(zlib_.avail_in, ByteStream::Read(packed_));
        zlib_.next_in = packed_.data();
      }
      if (member_ended_) {
        if (zlib_.avail_in == 0) break;
        if (*zlib_.next_in != static_cast<uint8_t>(kGzipMagic[0])) {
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
  std::vector<uint8_t> packed_ = std::vector<uint8_t>(128 << 10);
  z_stream zlib_ = {};
  bool member_ended_ = false;
};

// It joins consecutive frames, and passes over skippable ones.
class ZstdStream final : public ByteStream {
 public:
  explicit ZstdStream(Input input) : ByteStream(std::move(input)) {
    if (zstd_ == nullptr) throw std::bad_alloc();
    // For the files of `zstd --long=31`.
    ZSTD_DCtx_setParameter(zstd_.get(), ZSTD_d_windowLogMax,
                           ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
  }

  bool compressed() const override { return true; }

  Result<size_t> Read(std::span<uint8_t> out) override {
    ZSTD_outBuffer filled = {out.data(), out.size(), 0};
    while (filled.pos < filled.size) {
      if (unread_.pos == unread_.size) {
        PAWL_ASSIGN_OR_RETURN(const size_t count, ByteStream::Read(packed_));
        unread_ = {packed_.data(), count, 0};
        if (count == 0 && frame_ended_) break;
      }
      const size_t before = filled.pos;
      const size_t result = ZSTD_decompressStream(zstd_.get(), &filled, &unread_);
      if (ZSTD_isError(result) != 0) {
        return Status::BadInput(
            fmt::format("its zstd data is damaged ({})", ZSTD_getErrorName(result)));
      }
      frame_ended_ = result == 0;
      if (unread_.size == 0 && filled.pos == before && !frame_ended_) {
        return Status::BadInput("it is truncated inside its zstd data");
      }
    }
    return filled.pos;
  }

 private:
  const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> zstd_{ZSTD_createDCtx(), ZSTD_freeDCtx};
  std::vector<uint8_t> packed_ = std::vector<uint8_t>(128 << 10);
  ZSTD_inBuffer unread_ = {};
  bool frame_ended_ = false;
};

Result<size_t> FillFrom(ByteStream::Input& input, std::span<char> out) {
  if (input.object) {
    out = out.first(std::min<uint64_t>(out.size(), input.size - input.object_offset));
    PAWL_RETURN_IF_ERROR(input.object->Read(input.object_offset, out));
    input.object_offset += out.size();
    return out.size();
  }
  if (!input.on_wait) {
    const ssize_t count = input.file.Fill(out);
    if (count < 0) return BadFile("cannot read it");
    return count;
  }
  constexpr int kWaitMs = 100;
  size_t filled = 0;
  while (filled < out.size()) {
    pollfd waited = {.fd = input.file.get(), .events = POLLIN};
    if (poll(&waited, 1, kWaitMs) <= 0) {
      PAWL_RETURN_IF_ERROR(input.on_wait());
      continue;
    }
    const ssize_t count = read(input.file.get(), &out[filled], out.size() - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR && errno != EAGAIN) return BadFile("cannot read it");
    if (count > 0) filled += count;
  }
  return filled;
}

Result<std::unique_ptr<ByteStream>> Decompressed(ByteStream::Input input) {
  std::string& start = input.start;
  start.resize(sizeof(uint32_t));
  PAWL_ASSIGN_OR_RETURN(const size_t count, FillFrom(input, start));
  const auto magic = LoadNumber<uint32_t>(start.data());
  start.resize(count);
  if (start.starts_with(kGzipMagic)) return {std::make_unique<GzipStream>(std::move(input))};
  if (magic == ZSTD_MAGICNUMBER ||
      (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START) {
    return {std::make_unique<ZstdStream>(std::move(input))};
  }
  return std::make_unique<ByteStream>(std::move(input));
}

}  // namespace

Result<std::unique_ptr<FileReader>> OpenDataObject(const std::filesystem::path& url) {
  Result<std::unique_ptr<FileReader>> object = OpenObject(RealStore(), url);
  if (object.status().code() != Status::Code::kNotFound) return object;
  return Status::BadInput("cannot open it: there is no such object");
}

Result<std::unique_ptr<ByteStream>> ByteStream::OpenFile(const std::filesystem::path& path) {
  if (IsUrl(path.native())) {
    PAWL_ASSIGN_OR_RETURN(auto object, OpenDataObject(path));
    const uint64_t size = object->size();
    return Decompressed({.object = std::move(object), .size = size});
  }
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat about = {};
  if (!file.valid() || fstat(file.get(), &about) != 0) return BadFile("cannot open it");
  if (!S_ISREG(about.st_mode)) return Status::BadInput("it is not a regular file");
  return Decompressed({.file = std::move(file), .size = static_cast<uint64_t>(about.st_size)});
}

Result<std::unique_ptr<ByteStream>> ByteStream::OpenStandardInput(std::function<Status()> on_wait) {
  Descriptor file(fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0));
  if (!file.valid()) return BadFile("cannot open it");
  return Decompressed({.file = std::move(file), .on_wait = std::move(on_wait)});
}

Result<size_t> ByteStream::Read(std::span<uint8_t> out) {
  const std::span<char> text(reinterpret_cast<char*>(out.data()), out.size());
  const size_t held = std::min(input_.start.size(), text.size());
  std::copy_n(input_.start.begin(), held, text.begin());
  input_.start.erase(0, held);
  PAWL_ASSIGN_OR_RETURN(const size_t count, FillFrom(input_, text.subspan(held)));
  position_ += held + count;
  return held + count;
}

}  // namespace pawl
