#ifndef PAWL_PS_TABLES_BULK_H_
#define PAWL_PS_TABLES_BULK_H_

#include <sys/mman.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>

#include "common/os/pages.h"
#include "common/os/thread_team.h"

// What makes work on many scattered rows fast. Most of its time would go into missing the TLB.
namespace pawl {

// Takes large arrays straight from the kernel, in huge pages. From malloc they would stay in the
// heap once outgrown, and with their thread after a rollback, while another loaded the table again.
template <typename T>
struct HugePageAllocator {
  using value_type = T;
  static constexpr size_t kLargeBytes = 128 << 10;

  HugePageAllocator() = default;
  template <typename Other>
  // NOLINTNEXTLINE(google-explicit-constructor): allocators convert.
  HugePageAllocator(const HugePageAllocator<Other>& /*other*/) {}
  bool operator==(const HugePageAllocator&) const = default;

  T* allocate(size_t count) {
    if (count * sizeof(T) < kLargeBytes) return std::allocator<T>().allocate(count);
    void* memory = MapZeros(count * sizeof(T));
    PreferHugePages(memory, count * sizeof(T));
    return static_cast<T*>(memory);
  }

  void deallocate(T* memory, size_t count) {
    if (count * sizeof(T) < kLargeBytes) return std::allocator<T>().deallocate(memory, count);
    munmap(memory, count * sizeof(T));
  }
};

// Fewer are not worth waking a thread.
inline constexpr size_t kRowsInRange = 1024;

// Calls `body` on ranges that cover [0, count), side by side if there are several and a `team`.
inline void ForRanges(ThreadTeam* team, size_t count,
                      const std::function<void(size_t begin, size_t end)>& body) {
  if (team == nullptr || count <= kRowsInRange) return body(0, count);
  team->ForEach((count + kRowsInRange - 1) / kRowsInRange,
                [&](size_t i) { body(i * kRowsInRange, std::min(count, (i + 1) * kRowsInRange)); });
}

}  // namespace pawl

#endif  // PAWL_PS_TABLES_BULK_H_
