#ifndef PAWL_WORKER_DATA_DATASET_H_
#define PAWL_WORKER_DATA_DATASET_H_

#include <cstdint>
#include <optional>

#include "common/job/job.h"
#include "common/status.h"
#include "worker/data/parallel_load.h"
#include "worker/data/samples.h"

namespace pawl {

inline constexpr int32_t kMaxClasses = 1 << 24;

// Features are finite and of one width, and every label is below `classes`.
struct Dataset {
  Samples train;
  std::optional<Samples> eval;
  int32_t classes = 0;  // One more than the largest training label, and at least 2.
};

// Loads the job's [data]. A bad or mismatched file is kBadInput, and the message starts with the
// job's line and key and names the file.
Result<Dataset> LoadDataset(const LoadedJob& job, const LoadOptions& options);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_DATASET_H_
