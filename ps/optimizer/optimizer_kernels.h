#ifndef PAWL_PS_OPTIMIZER_OPTIMIZER_KERNELS_H_
#define PAWL_PS_OPTIMIZER_OPTIMIZER_KERNELS_H_

#include "common/math/vector_ops.h"

namespace pawl {

// One update of a chunk, reduced to f32 constants and arrays. Per element:
//
//   g = gradient * gradient_scale + coupled_decay * w
//   w = w * weight_scale - step_size * direction(g)
struct UpdatePass {
  enum class Direction {
    kGradient,            // g
    kMomentum,            // first = first_keep * first + g
    kNesterov,            // g + first_keep * first, with first as above
    kAdam,                // first = first_keep * first + first_take * g, divided by root
    kNormalized,          // g / root
    kNormalizedMomentum,  // first = first_keep * first + g / root
    kFtrl,                // None: w follows from the state, as in docs/job.md.
  };
  // Above, root = sqrt(second) * root_scale + eps, after
  // second = second_keep * second + second_take * g * g.

  struct Array {
    const float* from = nullptr;
    float* to = nullptr;
  };

  Direction direction = Direction::kGradient;
  Terms gradient;
  Array weights;
  Array first;
  Array second;

  float gradient_scale = 1;
  float coupled_decay = 0;
  float weight_scale = 1;
  float step_size = 0;
  float first_keep = 0;
  float first_take = 1;
  float second_keep = 1;
  float second_take = 1;
  float root_scale = 1;
  float eps = 0;
  float l1 = 0;
  float l2 = 0;
};

// One pass over memory, with the same bits on every CPU. A subnormal `first` or `second` becomes 0.
void RunUpdatePass(const UpdatePass& pass);

}  // namespace pawl

#endif  // PAWL_PS_OPTIMIZER_OPTIMIZER_KERNELS_H_
