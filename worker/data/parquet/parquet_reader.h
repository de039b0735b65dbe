#ifndef PAWL_WORKER_DATA_PARQUET_PARQUET_READER_H_
#define PAWL_WORKER_DATA_PARQUET_PARQUET_READER_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/os/file_system.h"
#include "worker/data/rows/sample_reader.h"

// Failures name the file. One that is damaged or cut off is kBadInput.
namespace pawl {

// Rows, which become samples as RowBuilder says. `on_progress` is called before each read.
Result<std::unique_ptr<SampleReader>> OpenParquet(const Path& path, const SampleFormat& format,
                                                  std::function<Status()> on_progress);

Result<std::vector<std::string>> ParquetColumnNames(const Path& path);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_PARQUET_PARQUET_READER_H_
