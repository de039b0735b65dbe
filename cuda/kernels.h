#ifndef PAWL_CUDA_KERNELS_H_
#define PAWL_CUDA_KERNELS_H_

#include <cuda_runtime.h>

#include <cstdint>

#include "common/device/device_loops.h"

// The operations of common/device/device.h that are not cuBLAS's. Each sum runs in an order that
// depends on the shape alone.
namespace pawl {

// Enough to fill a large GPU. Kernels loop over whatever a grid of this size does not cover.
inline constexpr int64_t kMaxGridBlocks = 1024;

// Fails if the current GPU cannot run this build's kernels. Without this call CUDA would load each
// at its first launch, and to do so may wait for queued work with no deadline.
cudaError_t LoadKernels();

cudaError_t LaunchBiasRelu(cudaStream_t stream, int64_t rows, int64_t columns, const float* bias,
                           float* values);

cudaError_t LaunchBiasSoftmaxCrossEntropy(cudaStream_t stream, int64_t rows, int64_t classes,
                                          const float* bias, const int32_t* labels, float* logits,
                                          float* losses, float* hits);

cudaError_t LaunchBiasReluBackward(cudaStream_t stream, int64_t rows, int64_t columns,
                                   const float* relu_output, float* delta, float* bias_gradient);

cudaError_t LaunchLoop(cudaStream_t stream, const Embed& loop);
cudaError_t LaunchLoop(cudaStream_t stream, const OutputLoss& loop);
cudaError_t LaunchLoop(cudaStream_t stream, const WeighRows& loop);
cudaError_t LaunchLoop(cudaStream_t stream, const EmbedBackward& loop);

}  // namespace pawl

#endif  // PAWL_CUDA_KERNELS_H_
