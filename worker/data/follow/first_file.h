#ifndef PAWL_WORKER_DATA_FOLLOW_FIRST_FILE_H_
#define PAWL_WORKER_DATA_FOLLOW_FIRST_FILE_H_

#include "common/job/job.h"
#include "worker/data/dataset.h"

namespace pawl {

// LoadDataset for data.follow, with no `train`. The columns, the classes and the moments come from
// the run's first file alone, so that they do not depend on how many files were there. A new run
// waits for that file for data.wait_for_files.
Result<Dataset> LoadFollowedDataset(const LoadedJob& job, const LoadOptions& options);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_FOLLOW_FIRST_FILE_H_
