#ifndef PAWL_WORKER_DATA_FORMATS_OPEN_SAMPLES_H_
#define PAWL_WORKER_DATA_FORMATS_OPEN_SAMPLES_H_

#include <functional>
#include <memory>
#include <optional>

#include "common/base/status.h"
#include "common/os/file_system.h"
#include "proto/model.pb.h"
#include "worker/data/rows/sample_reader.h"

// Files of every format but idx. Failures name the file.
namespace pawl {

// The path "-" means standard input, from which Parquet is refused. `on_progress` is called between
// reads and while a pipe is silent, and its failure ends the work. The reader keeps its own copy of
// the format.
Result<std::unique_ptr<SampleReader>> OpenSamples(
    const Path& path, const SampleFormat& format,
    const std::function<Status()>& on_progress = [] { return Status(); });

// What the patterns among the job's columns stand for in this file. Nothing if it has no patterns.
Result<std::optional<proto::Columns>> ResolveColumns(const proto::Job& job, const Path& path);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_FORMATS_OPEN_SAMPLES_H_
