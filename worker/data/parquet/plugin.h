#ifndef PAWL_WORKER_DATA_PARQUET_PLUGIN_H_
#define PAWL_WORKER_DATA_PARQUET_PLUGIN_H_

#include "common/base/status.h"
#include "worker/data/parquet/parquet_file.h"

namespace pawl {

// Loads the plugin on the first call, from lib/pawl beside the program's folder. kBadInput, and how
// to get it, if this installation has none.
Result<OpenParquetFunction*> LoadParquetPlugin();

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_PARQUET_PLUGIN_H_
