#ifndef PAWL_PS_OPTIMIZER_SCHEDULE_H_
#define PAWL_PS_OPTIMIZER_SCHEDULE_H_

#include <cstdint>

#include "proto/job.pb.h"

namespace pawl {

// The learning rate of the step that follows `step` committed ones, with the same bits on every
// CPU. docs/job.md gives the formulas.
// `plateaus` is how often the plateau schedule has lowered the rate.
double LearningRate(const proto::OptimizerSettings& settings, uint64_t step, uint64_t total_steps,
                    uint32_t plateaus = 0);

}  // namespace pawl

#endif  // PAWL_PS_OPTIMIZER_SCHEDULE_H_
