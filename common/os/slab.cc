#include "common/os/slab.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "common/os/pages.h"

namespace pawl {
namespace {

constexpr size_t kHugePageBytes = 2 << 20;
constexpr int kPopulateForWriting = 23;  // MADV_POPULATE_WRITE, which older headers lack.

size_t RoundUp(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

struct Slab::Mapping {
  explicit Mapping(size_t used) : bytes(used), mapped(MapZeros(bytes + kHugePageBytes)) {
    const auto address = reinterpret_cast<uintptr_t>(mapped);
    start = static_cast<char*>(mapped) + (RoundUp(address, kHugePageBytes) - address);
    PreferHugePages(start, bytes);
  }
  ~Mapping() { munmap(mapped, bytes + kHugePageBytes); }

  const size_t bytes;
  void* const mapped;
  char* start = nullptr;
};

Slab::Slab(std::span<const size_t> sizes) {
  const auto room = [page = getpagesize()](size_t size) {
    return RoundUp(size * sizeof(float), page);
  };
  size_t bytes = 0;
  for (const size_t size : sizes) bytes += room(size);
  if (bytes < 4 * kHugePageBytes) {
    for (const size_t size : sizes) arrays_.push_back(Buffer::Zeros(size));
    return;
  }
  mapping_ = std::make_shared<Mapping>(bytes);
  char* next = mapping_->start;
  for (const size_t size : sizes) {
    const auto give_back = [mapping = mapping_, length = room(size)](void* pages) {
      madvise(pages, length, MADV_DONTNEED);
    };
    arrays_.push_back(Buffer::Adopt({reinterpret_cast<float*>(next), size}, {next, give_back}));
    next += room(size);
  }
}

std::function<void()> Slab::Toucher() const {
  return [watched = std::weak_ptr(mapping_)] {
    // In pieces, since no other thread can map memory during one.
    for (size_t done = 0;; done += kHugePageBytes) {
      const std::shared_ptr<Mapping> mapping = watched.lock();
      if (!mapping || done >= mapping->bytes) return;
      madvise(mapping->start + done, std::min(kHugePageBytes, mapping->bytes - done),
              kPopulateForWriting);
    }
  };
}

}  // namespace pawl
