#ifndef PAWL_TOOLS_PAWL_PREDICT_IDX_READER_H_
#define PAWL_TOOLS_PAWL_PREDICT_IDX_READER_H_

#include <cstdint>
#include <memory>

#include "common/base/status.h"
#include "common/os/file_system.h"
#include "worker/data/rows/sample_reader.h"

namespace pawl {

// The samples of an idx file of features, or of "-", which must have `width` values each. If the
// format is labelled, the labels are those in its data.eval_labels. Failures name the file.
Result<std::unique_ptr<SampleReader>> OpenIdxSamples(const Path& path, const SampleFormat& format,
                                                     uint64_t width);

}  // namespace pawl

#endif  // PAWL_TOOLS_PAWL_PREDICT_IDX_READER_H_
