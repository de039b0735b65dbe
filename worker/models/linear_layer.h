#ifndef PAWL_WORKER_MODELS_LINEAR_LAYER_H_
#define PAWL_WORKER_MODELS_LINEAR_LAYER_H_

#include <cstdint>

#include "common/device/device.h"

namespace pawl {

// One linear layer during a pass, with its three products. Pointers are device addresses, and
// `delta` (rows, out) is the gradient with respect to its output.
struct LinearLayer {
  MatrixProduct Output(float* output) const {
    return {.rows = rows,
            .columns = out,
            .depth = in,
            .a = input,
            .b = weight,
            .b_transposed = true,
            .out = output};
  }
  MatrixProduct WeightGradient(const float* delta, float* gradient) const {
    return {.rows = out,
            .columns = in,
            .depth = rows,
            .a = delta,
            .a_transposed = true,
            .b = input,
            .out = gradient};
  }
  MatrixProduct InputGradient(const float* delta, float* gradient) const {
    return {.rows = rows, .columns = in, .depth = out, .a = delta, .b = weight, .out = gradient};
  }

  int64_t rows = 0;
  int64_t in = 0;
  int64_t out = 0;
  const float* input = nullptr;   // (rows, in)
  const float* weight = nullptr;  // (out, in)
};

}  // namespace pawl

#endif  // PAWL_WORKER_MODELS_LINEAR_LAYER_H_
