#ifndef PAWL_WORKER_DATA_FORMATS_OTHER_FORMATS_H_
#define PAWL_WORKER_DATA_FORMATS_OTHER_FORMATS_H_

#include <optional>
#include <string>
#include <string_view>

#include "proto/job.pb.h"

namespace pawl {

// For a file that could not be read as `expected`: what its first bytes show it to be, and what to
// do. Nothing if they show no other format.
std::optional<std::string> NameOtherFormat(std::string_view start,
                                           proto::DataSettings::Format expected);

}  // namespace pawl

#endif  // PAWL_WORKER_DATA_FORMATS_OTHER_FORMATS_H_
