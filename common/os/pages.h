#ifndef PAWL_COMMON_OS_PAGES_H_
#define PAWL_COMMON_OS_PAGES_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/base/buffer.h"

// Memory straight from the kernel, in whole pages.
namespace pawl {

// Private zeros, which the caller unmaps. Throws std::bad_alloc.
void* MapZeros(size_t bytes);
// For the parts of a mapping that are yet to be touched. The system may ignore it.
void PreferHugePages(void* start, size_t bytes);

// Unmaps them with the last reference.
Buffer AdoptMapping(void* start, uint64_t elements);
// Private zeros, which segments can later be mapped over. Throws std::bad_alloc.
Buffer MapPages(uint64_t elements);
// Makes them private zeros again, at the same address.
void ResetPages(std::span<float> pages);

}  // namespace pawl

#endif  // PAWL_COMMON_OS_PAGES_H_
