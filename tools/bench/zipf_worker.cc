#include <vector>

#include "common/base/status.h"
#include "common/os/file_system.h"
#include "pawl/client.h"
#include "tools/bench/programs.h"
#include "tools/bench/step_log.h"

namespace pawl::bench {

Status RunZipfWorker(const std::string& job, const std::string& ids_file, uint64_t uses,
                     uint64_t width) {
  PAWL_ASSIGN_OR_RETURN(const std::string bytes, RealFileSystem().ReadFile(ids_file));
  const std::span all(reinterpret_cast<const int64_t*>(bytes.data()),
                      bytes.size() / sizeof(int64_t));
  PAWL_ASSIGN_OR_RETURN(
      const auto client,
      Client::Join({.job = job},
                   {.samples = 1 << 20, .tables = {{"rows", static_cast<uint32_t>(width)}}}));
  StepLog log;
  std::vector<float> rows;
  while (true) {
    PAWL_ASSIGN_OR_RETURN(const Task* task, client->Next());
    if (task == nullptr) break;
    log.BeginStep();
    const size_t first = (2 * task->step + task->slice) * uses;
    if (first + uses > all.size()) return Status::BadInput("the file has too few ids");
    const std::span<const int64_t> ids = all.subspan(first, uses);
    rows.resize(uses * width);
    PAWL_RETURN_IF_ERROR(client->Lookup(0, ids, rows));
    for (float& value : rows) value -= 1;
    client->AddRowGradients(0, ids, rows);
    PAWL_RETURN_IF_ERROR(client->Push(0));
  }
  log.Print(0, 0, false);
  return {};
}

}  // namespace pawl::bench
