#include <algorithm>

#include "common/base/random.h"
#include "common/base/status.h"
#include "pawl/client.h"
#include "tools/bench/programs.h"
#include "tools/bench/step_log.h"

namespace pawl::bench {

Status RunTableWorker(const std::string& job, uint64_t rows, uint64_t fill_steps, uint64_t uses) {
  constexpr uint32_t kDim = 16;
  constexpr uint64_t kSlices = 2;
  PAWL_ASSIGN_OR_RETURN(
      const auto client,
      Client::Join({.job = job}, {.samples = 1 << 20, .tables = {{"rows", kDim}}}));
  StepLog log;
  std::vector<int64_t> ids;
  std::vector<float> values;
  uint64_t checked = 0;
  uint64_t wrong = 0;
  while (true) {
    PAWL_ASSIGN_OR_RETURN(const Task* task, client->Next());
    if (task == nullptr) break;
    log.BeginStep();
    const bool filling = task->step < fill_steps;
    const auto bound = [&](uint64_t part) { return rows * part / (fill_steps * kSlices); };
    const uint64_t part = task->step * kSlices + task->slice;
    Random random(task->seed);
    ids.resize(filling ? bound(part + 1) - bound(part) : uses);
    for (size_t i = 0; i < ids.size(); ++i) {
      ids[i] = static_cast<int64_t>(Scramble(filling ? bound(part) + i : random.Below(rows)));
    }
    values.resize(ids.size() * kDim);
    PAWL_RETURN_IF_ERROR(client->Lookup(0, ids, values));
    // A row starts at zero, and every gradient is positive.
    checked += ids.size();
    for (size_t i = 0; i < ids.size(); ++i) wrong += (values[i * kDim] == 0) != filling ? 1 : 0;
    std::ranges::fill(values, 1.0F);
    client->AddRowGradients(0, ids, values);
    PAWL_RETURN_IF_ERROR(client->Push(0));
  }
  log.Print(checked, wrong, false);
  return {};
}

}  // namespace pawl::bench
