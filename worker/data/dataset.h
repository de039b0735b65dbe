#ifndef PAWL_WORKER_DATA_DATASET_H_
#define PAWL_WORKER_DATA_DATASET_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <optional>
#include "common/base/status.h"
#include "common/job/job.h"
#include "proto/model.pb.h"
#include "worker/data/samples/moments.h"
#include "worker/data/samples/samples.h"
#include "worker/data/source/parallel_load.h"

namespace pawl {

// Features are finite or missing, and of one width, and every label is below `classes`.
struct Dataset {
  std::unique_ptr<Samples> train;
  std::unique_ptr<Samples> eval;  // Null if there is none.
  int32_t classes = 0;            // One more than the largest training label, and at least 2.
  std::vector<Moments> moments;  // Of each numeric column of a csv file, over the training samples.
  std::string version;  // A hash in hex of the training samples, whatever files they came from.
  std::optional<proto::Columns> columns;  // If the job has patterns: what they stand for.
  std::vector<proto::DataFile> files;     // Of the training samples.
};

// Loads the [data] of a job with a model.kind. A bad or mismatched file is kBadInput, and the
// message starts with the job's line and key and names the file.
Result<Dataset> LoadDataset(const LoadedJob& job, const LoadOptions& options);

// LoadDataset for idx. The samples are kept in memory.
Result<Dataset> LoadIdx(const LoadedJob& job, const LoadOptions& options);

// LoadDataset for csv and libsvm. The samples stay on disk, in the run folder's cache.
Result<Dataset> LoadTabular(const LoadedJob& job, const LoadOptions& options);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_DATASET_H_
