#ifndef PAWL_PS_SHARD_MEMORY_BOUND_H_
#define PAWL_PS_SHARD_MEMORY_BOUND_H_

#include <cstdint>
#include <string>

#include "common/model/plan.h"

namespace pawl {

// "at most 700 MiB with 2 workers", and what that leaves out.
std::string DescribeMemoryBound(const Plan& plan, uint32_t shard);

}  // namespace pawl

#endif  // PAWL_PS_SHARD_MEMORY_BOUND_H_
