#include "common/base/buffer.h"

#include <glog/logging.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

namespace pawl {

struct Buffer::Block {
  std::atomic<size_t> references{1};
  std::span<float> values;
  std::shared_ptr<void> owner;
  std::weak_ptr<FreeLists> home;
};

struct Buffer::FreeLists {
  std::mutex mutex;
  std::map<size_t, std::vector<std::unique_ptr<Block>>> by_size;
};

Buffer::Buffer(const Buffer& other)
    : block_(static_cast<Block*>(other.Pin())), values_(other.values_) {}

Buffer::Buffer(Buffer&& other) noexcept
    : block_(std::exchange(other.block_, nullptr)), values_(std::exchange(other.values_, {})) {}

Buffer& Buffer::operator=(Buffer other) noexcept {
  std::swap(block_, other.block_);
  std::swap(values_, other.values_);
  return *this;
}

Buffer::~Buffer() { Unpin(block_); }

Buffer Buffer::Allocate(size_t elements) {
  static constexpr std::align_val_t kAlignment{64};
  void* memory = ::operator new(elements * sizeof(float), kAlignment);
  return Adopt({static_cast<float*>(memory), elements},
               {memory, [](void* pointer) { ::operator delete(pointer, kAlignment); }});
}

Buffer Buffer::Zeros(size_t elements) {
  Buffer buffer = Allocate(elements);
  std::ranges::fill(buffer.values_, 0.0F);
  return buffer;
}

Buffer Buffer::CopyOf(std::span<const float> values) {
  Buffer buffer = Allocate(values.size());
  std::ranges::copy(values, buffer.values_.begin());
  return buffer;
}

Buffer Buffer::Adopt(std::span<float> values, std::shared_ptr<void> owner) {
  return {new Block{.values = values, .owner = std::move(owner)}, values};
}

Buffer Buffer::Part(size_t offset, size_t elements) const {
  CHECK_LE(offset + elements, size());
  return {static_cast<Block*>(Pin()), values_.subspan(offset, elements)};
}

bool Buffer::unique() const {
  return block_ != nullptr && block_->references.load(std::memory_order_acquire) == 1;
}

void* Buffer::Pin() const {
  // A release, so that an Unpin on another thread relies on no ordering inside a C library.
  if (block_ != nullptr) block_->references.fetch_add(1, std::memory_order_release);
  return block_;
}

void Buffer::Unpin(void* pin) {
  auto* block = static_cast<Block*>(pin);
  if (block == nullptr) return;
  if (block->references.load(std::memory_order_acquire) != 1 &&
      block->references.fetch_sub(1, std::memory_order_acq_rel) != 1) {
    return;
  }
  std::unique_ptr<Block> last(block);
  if (const std::shared_ptr<FreeLists> free_lists = block->home.lock()) {
    const std::lock_guard lock(free_lists->mutex);
    free_lists->by_size[block->values.size()].push_back(std::move(last));
  }
}

BufferPool::BufferPool() : free_lists_(std::make_shared<Buffer::FreeLists>()) {}

Buffer BufferPool::Take(size_t elements) {
  {
    const std::lock_guard lock(free_lists_->mutex);
    auto& free = free_lists_->by_size[elements];
    if (!free.empty()) {
      Buffer::Block* block = free.back().release();
      free.pop_back();
      block->references.store(1, std::memory_order_relaxed);
      return {block, block->values};
    }
  }
  Buffer buffer = Buffer::Allocate(elements);
  buffer.block_->home = free_lists_;
  return buffer;
}

}  // namespace pawl
