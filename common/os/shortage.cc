#include "common/os/shortage.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <fstream>

namespace pawl {

std::string_view NameOf(Shortage shortage) {
  if (shortage == Shortage::kMemory) return "memory";
  return shortage == Shortage::kThreads ? "threads" : "file descriptors";
}

std::string_view RemedyFor(Shortage shortage) {
  if (shortage == Shortage::kMemory) {
    return "give it more memory (launch.shard.memory, a container's limit, ulimit -v), or spread "
           "the model over more hosts with cluster.shards";
  }
  return shortage == Shortage::kThreads
             ? "raise the limit on processes (ulimit -u, or a container's pids limit)"
             : "raise the limit on open files (ulimit -n, the hard limit too)";
}

bool LacksMemory() {
  constexpr size_t kBytes = 16 << 20;  // More than a thread's stack.
  void* memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return true;
  munmap(memory, kBytes);
  return false;
}

bool LacksThreads() {
  pthread_t thread = {};
  const auto nothing = [](void* /*argument*/) -> void* { return nullptr; };
  if (pthread_create(&thread, nullptr, nothing, nullptr) != 0) return true;
  pthread_detach(thread);
  return false;
}

// It opens none, since that could take the last one from another thread.
bool LacksDescriptors() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur > INT32_MAX) return false;
  // The lowest free one is given out first.
  for (auto fd = static_cast<int>(limit.rlim_cur); fd-- > 0;) {
    if (fcntl(fd, F_GETFD) < 0) return false;
  }
  return true;
}

Status WithRemedy(const Status& failure) {
  const std::string& message = failure.message();
  for (const auto& [error_number, shortage] :
       {std::pair(EMFILE, Shortage::kDescriptors), std::pair(ENOMEM, Shortage::kMemory)}) {
    if (message.find(std::generic_category().message(error_number)) != message.npos &&
        message.find(RemedyFor(shortage)) == message.npos) {
      return {failure.code(), fmt::format("{}; {}", message, RemedyFor(shortage))};
    }
  }
  return failure;
}

std::optional<uint64_t> KillsForMemory() {
  std::ifstream counters("/proc/vmstat");
  std::string name;
  for (uint64_t count = 0; counters >> name >> count;) {
    if (name == "oom_kill") return count;
  }
  return std::nullopt;
}

}  // namespace pawl
