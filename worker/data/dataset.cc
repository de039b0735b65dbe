#include "worker/data/dataset.h"

namespace pawl {

Result<Dataset> LoadDataset(const LoadedJob& job, const LoadOptions& options) {
  const bool idx = job.settings.data().format() == proto::DataSettings::IDX;
  return idx ? LoadIdx(job, options) : LoadTabular(job, options);
}

}  // namespace pawl
