#ifndef PAWL_WORKER_DATA_DATASET_H_
#define PAWL_WORKER_DATA_DATASET_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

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
  std::unique_ptr<Samples> eval;  // Null if there is none. Only these samples have groups.
  int32_t classes = 0;            // One more than the largest training label, and at least 2.
  std::vector<Moments> moments;   // Of each numeric column, over the training samples.
  std::string version;  // A hash in hex of the training samples, whatever files they came from.
  std::optional<proto::Columns> columns;  // If the job has patterns: what they stand for.
  std::vector<proto::DataFile> files;     // Of the training samples.
};

// Loads the [data] of a job with a model.kind. A bad or mismatched file is kBadInput, and the
// message starts with the job's line and key and names the file.
Result<Dataset> LoadDataset(const LoadedJob& job, const LoadOptions& options);

// LoadDataset for idx. The samples are kept in memory.
Result<Dataset> LoadIdx(const LoadedJob& job, const LoadOptions& options);

// LoadDataset for the other formats. The samples stay on disk, in the run folder's cache.
Result<Dataset> LoadTabular(const LoadedJob& job, const LoadOptions& options);

// Only LoadTabular's `eval`, for a model with these columns and classes.
Result<std::unique_ptr<Samples>> LoadEvalSet(const LoadedJob& job,
                                             const std::optional<proto::Columns>& columns,
                                             int32_t classes, const LoadOptions& options);

// LoadTabular's checks of the training labels: it refuses a data.positive that none has, and warns
// of classes that are probably a regression's targets.
Status CheckTrainingLabels(const LoadedJob& job, int32_t largest_label, uint64_t samples,
                           const LoadOptions& options);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_DATASET_H_
