#ifndef PAWL_WORKER_DATA_TEXT_LIBSVM_H_
#define PAWL_WORKER_DATA_TEXT_LIBSVM_H_

#include <memory>

#include "worker/data/text/sample_reader.h"

namespace pawl {

// Lines of "LABEL INDEX:VALUE ...". A sample's ids are its indices, ascending, but for those whose
// value is 0. A column is a byte's place in its line.
std::unique_ptr<SampleReader> OpenLibsvm(LineReader& lines, const TextFormat& format);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_TEXT_LIBSVM_H_
