#include "common/os/open_files.h"

#include <sys/resource.h>

#include <algorithm>

#include "common/base/limits.h"

namespace pawl {

void AllowManyOpenFiles() {
  constexpr rlim_t kEnough = 4 * kMaxWorkers;
  rlimit limit = {};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= kEnough) return;
  limit.rlim_cur = std::min(limit.rlim_max, kEnough);
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace pawl
