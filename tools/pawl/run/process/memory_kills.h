#ifndef PAWL_TOOLS_PAWL_RUN_PROCESS_MEMORY_KILLS_H_
#define PAWL_TOOLS_PAWL_RUN_PROCESS_MEMORY_KILLS_H_

#include <cstdint>
#include <optional>

#include "common/base/clock.h"
#include "common/os/shortage.h"

namespace pawl::run {

// Tells whether the kernel has lately killed a process for memory. It does not say which, so a
// SIGKILL at that time is only most likely its doing.
class MemoryKills {
 public:
  // Call it often. It reads the kernel's count once a second.
  void Watch(Time now) {
    if (now - read_at_ >= std::chrono::seconds(1)) Read(now);
  }

  bool HappenedLately(Time now) {
    Read(now);
    // A large process takes a while to die.
    return risen_at_ && now - *risen_at_ < std::chrono::seconds(30);
  }

 private:
  void Read(Time now) {
    read_at_ = now;
    const std::optional<uint64_t> count = KillsForMemory();
    if (count && count_ && *count > *count_) risen_at_ = now;
    if (count) count_ = count;
  }

  std::optional<uint64_t> count_ = KillsForMemory();
  Time read_at_;
  std::optional<Time> risen_at_;
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_PROCESS_MEMORY_KILLS_H_
