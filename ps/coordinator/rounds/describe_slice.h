#ifndef PAWL_PS_COORDINATOR_ROUNDS_DESCRIBE_SLICE_H_
#define PAWL_PS_COORDINATOR_ROUNDS_DESCRIBE_SLICE_H_

#include <string>

#include "common/model/plan.h"

namespace pawl {

// "slice 1 of step 12 (samples 7, 301, 44 and 125 more)"
std::string DescribeSlice(const Plan& plan, const proto::Task& task);

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_ROUNDS_DESCRIBE_SLICE_H_
