#ifndef PAWL_COMMON_BASE_BUFFER_H_
#define PAWL_COMMON_BASE_BUFFER_H_

#include <cstddef>
#include <memory>
#include <span>

namespace pawl {

// A counted reference to floats. Copying it pins them: whoever holds the only reference may write,
// and everyone else only reads. References may be dropped on any thread.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer& other);
  Buffer(Buffer&& other) noexcept;
  Buffer& operator=(Buffer other) noexcept;
  ~Buffer();

  // Uninitialised, and aligned to 64 bytes.
  static Buffer Allocate(size_t elements);
  static Buffer Zeros(size_t elements);
  static Buffer CopyOf(std::span<const float> values);
  // Refers to memory that `owner` keeps alive.
  static Buffer Adopt(std::span<float> values, std::shared_ptr<void> owner);

  // A part of this buffer, which pins the whole.
  Buffer Part(size_t offset, size_t elements) const;

  bool empty() const { return values_.empty(); }
  size_t size() const { return values_.size(); }
  bool unique() const;
  std::span<const float> values() const { return values_; }
  // For the holder of the only reference.
  std::span<float> mutable_values() { return values_; }

  // For C interfaces: Pin adds a reference, and Unpin drops it.
  void* Pin() const;
  static void Unpin(void* pin);

 private:
  friend class BufferPool;
  struct Block;
  struct FreeLists;

  Buffer(Block* block, std::span<float> values) : block_(block), values_(values) {}

  Block* block_ = nullptr;
  std::span<float> values_;
};

// Hands out buffers and takes them back when their last reference goes, so that a steady step
// allocates nothing. It holds as many as were ever in use at once. Buffers may outlive the pool,
// and copies of a pool are the same pool. Thread-safe.
class BufferPool {
 public:
  BufferPool();

  // Uninitialised.
  Buffer Take(size_t elements);

 private:
  std::shared_ptr<Buffer::FreeLists> free_lists_;
};

}  // namespace pawl

#endif  // PAWL_COMMON_BASE_BUFFER_H_
