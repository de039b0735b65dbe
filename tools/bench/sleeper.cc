#include <algorithm>
#include <thread>

#include "common/base/status.h"
#include "pawl/client.h"
#include "tools/bench/programs.h"

namespace pawl::bench {

Status RunSleeper(const std::string& job, uint64_t microseconds_per_sample) {
  const std::vector<float> initial(250'000);
  PAWL_ASSIGN_OR_RETURN(const auto client,
                        Client::Join({.job = job}, {.tensors = {{"w", {initial.size()}, initial}},
                                                    .samples = 1 << 30}));
  while (true) {
    PAWL_ASSIGN_OR_RETURN(const Task* task, client->Next());
    if (task == nullptr) return {};
    std::this_thread::sleep_for(
        std::chrono::microseconds(microseconds_per_sample * task->indices.size()));
    std::ranges::fill(client->Gradient(0), 1.0F);
    PAWL_RETURN_IF_ERROR(client->Push(0));
  }
}

}  // namespace pawl::bench
