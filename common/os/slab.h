#ifndef PAWL_COMMON_OS_SLAB_H_
#define PAWL_COMMON_OS_SLAB_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "common/base/buffer.h"

namespace pawl {

// Memory for many arrays of zeros at once. A large slab is in huge pages, whose first use costs a
// fraction of that of small ones, and each array's go back to the system with its last reference.
class Slab {
 public:
  // Throws std::bad_alloc.
  explicit Slab(std::span<const size_t> sizes);

  // The next of those arrays.
  Buffer Take() { return std::move(arrays_[taken_++]); }
  // Work for another thread, after which the arrays' first use is as quick as any. It is safe while
  // they are in use, and does nothing before Linux 5.14.
  std::function<void()> Toucher() const;

 private:
  struct Mapping;

  std::shared_ptr<Mapping> mapping_;  // Null for a small one.
  std::vector<Buffer> arrays_;
  size_t taken_ = 0;
};

}  // namespace pawl

#endif  // PAWL_COMMON_OS_SLAB_H_
