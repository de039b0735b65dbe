#ifndef PAWL_COMMON_OS_DESCRIPTOR_H_
#define PAWL_COMMON_OS_DESCRIPTOR_H_

#include <unistd.h>

#include <cerrno>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace pawl {

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.Release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (valid()) close(fd_);
  }

  bool valid() const { return fd_ >= 0; }
  int get() const { return fd_; }
  int Release() { return std::exchange(fd_, -1); }

  // Fills `bytes`, from `offset` if there is one, and returns how many it read, which is fewer only
  // at the end of the file. -1, with errno set, if it could not.
  ssize_t Fill(std::span<char> bytes, std::optional<off_t> offset = {}) const {
    ssize_t filled = 0;
    while (filled < std::ssize(bytes)) {
      const std::span<char> rest = bytes.subspan(filled);
      const ssize_t count = offset ? pread(fd_, rest.data(), rest.size(), *offset + filled)
                                   : read(fd_, rest.data(), rest.size());
      if (count == 0) break;
      if (count < 0 && errno != EINTR) return -1;
      if (count > 0) filled += count;
    }
    return filled;
  }

  // The rest of the file, but it stops soon after `limit` bytes. Nothing, with errno set, if it
  // could not.
  std::optional<std::string> ReadAll(size_t limit = std::string::npos) const {
    std::string contents;
    char block[1 << 14];
    while (true) {
      const ssize_t count = Fill(block);
      if (count < 0) return std::nullopt;
      contents.append(block, count);
      if (count < std::ssize(block) || contents.size() > limit) return contents;
    }
  }

  // False, with errno set, if it could not.
  [[nodiscard]] bool WriteAll(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t count = write(fd_, bytes.data(), bytes.size());
      if (count < 0 && errno != EINTR) return false;
      if (count > 0) bytes.remove_prefix(count);
    }
    return true;
  }

 private:
  int fd_ = -1;
};

}  // namespace pawl

#endif  // PAWL_COMMON_OS_DESCRIPTOR_H_
