#ifndef PAWL_COMMON_OS_FORK_COUNT_H_
#define PAWL_COMMON_OS_FORK_COUNT_H_

#include <pthread.h>

#include <cstdint>

namespace pawl {

// Is higher in a forked child than it ever was in its parent. Unlike getpid() it is no system call,
// so it can guard a call that is made for each tensor.
inline uint64_t ForkCount() {
  static uint64_t count = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++count; });
  return count;
}

}  // namespace pawl

#endif  // PAWL_COMMON_OS_FORK_COUNT_H_
