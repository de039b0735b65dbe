#include "common/os/pages.h"

#include <sys/mman.h>

#include <new>

namespace pawl {
namespace {

// Anywhere, if `address` is null. The kernel rounds `bytes` up to whole pages, as munmap does.
void* MapZerosAt(void* address, size_t bytes) {
  void* mapped = mmap(address, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | (address != nullptr ? MAP_FIXED : 0), -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  return mapped;
}

}  // namespace

void* MapZeros(size_t bytes) { return MapZerosAt(nullptr, bytes); }

void PreferHugePages(void* start, size_t bytes) { madvise(start, bytes, MADV_HUGEPAGE); }

Buffer AdoptMapping(void* start, uint64_t elements) {
  const auto unmap = [bytes = elements * sizeof(float)](void* pages) { munmap(pages, bytes); };
  return Buffer::Adopt({static_cast<float*>(start), elements}, {start, unmap});
}

Buffer MapPages(uint64_t elements) {
  // A model may be all tables.
  if (elements == 0) return Buffer::Allocate(1).Part(0, 0);
  return AdoptMapping(MapZeros(elements * sizeof(float)), elements);
}

void ResetPages(std::span<float> pages) { MapZerosAt(pages.data(), pages.size_bytes()); }

}  // namespace pawl
