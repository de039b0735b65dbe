#ifndef PAWL_COMMON_JOB_RANGES_H_
#define PAWL_COMMON_JOB_RANGES_H_

#include <optional>
#include <string>

#include "common/base/status.h"
#include "proto/job.pb.h"

namespace pawl {

// What `value` must be and is not, such as "at least 1". Nothing if it is in the setting's range.
std::optional<std::string> BrokenBound(double value, const proto::Setting& setting);

// For a job that did not come from a job file. kBadInput names a number that is out of range.
Status CheckRanges(const proto::Job& job);

}  // namespace pawl

#endif  // PAWL_COMMON_JOB_RANGES_H_
