#ifndef PAWL_WORKER_DATA_TEXT_CSV_H_
#define PAWL_WORKER_DATA_TEXT_CSV_H_

#include <memory>

#include "worker/data/text/sample_reader.h"

namespace pawl {

// A sample's features are the job's numeric columns, unscaled. It has an id, whose value is 1, for
// each categorical one.
Result<std::unique_ptr<SampleReader>> OpenCsv(LineReader& lines, const TextFormat& format);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_TEXT_CSV_H_
