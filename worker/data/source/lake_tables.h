#ifndef PAWL_WORKER_DATA_SOURCE_LAKE_TABLES_H_
#define PAWL_WORKER_DATA_SOURCE_LAKE_TABLES_H_

#include <span>

#include "common/base/status.h"
#include "common/os/file_system.h"
#include "worker/data/source/folders.h"

namespace pawl {

// kBadInput if one of the files that a search found is a data file of a Delta Lake, Hudi or Iceberg
// table. Only such a table's log tells its current files from the deleted and superseded ones.
Status RefuseLakeTables(Folders& place, std::span<const Path> files);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_SOURCE_LAKE_TABLES_H_
