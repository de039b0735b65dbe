#ifndef PAWL_WORKER_DATA_TABULAR_H_
#define PAWL_WORKER_DATA_TABULAR_H_

#include "worker/data/dataset.h"

namespace pawl {

// LoadDataset for csv and libsvm. The samples stay on disk, in the run folder's cache.
Result<Dataset> LoadTabular(const LoadedJob& job, const LoadOptions& options);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_TABULAR_H_
