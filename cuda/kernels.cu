// The tests also compile this file as plain C++, so it launches without the <<< >>> syntax.

#include "cuda/kernels.h"

#include <math.h>

namespace pawl {
namespace {

constexpr int kWarpThreads = 32;
constexpr int kBlockThreads = 256;
constexpr int kRowLanes = kBlockThreads / kWarpThreads;

__global__ void BiasReluKernel(int64_t elements, int64_t columns, const float* bias,
                               float* values) {
  const int64_t stride = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < elements; i += stride) {
    const float value = values[i] + bias[i % columns];
    values[i] = value < 0 ? 0 : value;  // fmaxf would turn NaN into 0.
  }
}

// No default member values: __shared__ variables cannot have initialisers.
struct Candidate {
  float logit;
  int64_t index;
};

struct FirstLargest {
  __device__ Candidate operator()(Candidate a, Candidate b) const {
    return b.logit > a.logit || (b.logit == a.logit && b.index < a.index) ? b : a;
  }
};

struct Plus {
  __device__ float operator()(float a, float b) const { return a + b; }
};

// Combines one value from each thread of a block, whose size is a power of two, along a fixed tree.
// Every thread calls it and gets the result.
template <typename T, typename Combine>
__device__ T ReduceBlock(T value, Combine combine) {
  __shared__ T partial[kBlockThreads];
  partial[threadIdx.x] = value;
  __syncthreads();
  for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) {
      partial[threadIdx.x] = combine(partial[threadIdx.x], partial[threadIdx.x + half]);
    }
    __syncthreads();
  }
  const T result = partial[0];
  __syncthreads();  // The next call overwrites `partial`.
  return result;
}

// A block takes a row at a time, and each thread touches only its own columns. A NaN logit may or
// may not win the maximum, but always reaches the sum, and from there the whole row.
__global__ void BiasSoftmaxCrossEntropyKernel(int64_t rows, int64_t classes, const float* bias,
                                              const int32_t* labels, float* logits, float* losses,
                                              float* hits) {
  const float share = 1 / static_cast<float>(rows);
  for (int64_t r = blockIdx.x; r < rows; r += gridDim.x) {
    float* row = logits + r * classes;
    const int64_t label = labels[r];
    Candidate best = {-INFINITY, classes};
    for (int64_t c = threadIdx.x; c < classes; c += blockDim.x) {
      row[c] += bias[c];
      best = FirstLargest()(best, {row[c], c});
    }
    best = ReduceBlock(best, FirstLargest());

    float sum = 0;
    for (int64_t c = threadIdx.x; c < classes; c += blockDim.x) sum += expf(row[c] - best.logit);
    sum = ReduceBlock(sum, Plus());

    for (int64_t c = threadIdx.x; c < classes; c += blockDim.x) {
      const float shifted = row[c] - best.logit;
      if (c == label) {
        const float loss = logf(sum) - shifted;
        losses[r] = loss;
        hits[r] = best.index == label && !isnan(loss) ? 1 : 0;
      }
      row[c] = (expf(shifted) / sum - (c == label ? 1.0f : 0.0f)) * share;
    }
  }
}

// A block takes kWarpThreads adjacent columns at a time, so that a warp reads adjacent floats. Its
// kRowLanes warps share out the rows, and the first then adds their sums in order.
__global__ void BiasReluBackwardKernel(int64_t rows, int64_t columns, const float* relu_output,
                                       float* delta, float* bias_gradient) {
  __shared__ float partial[kRowLanes][kWarpThreads];
  const int64_t stride = int64_t{gridDim.x} * kWarpThreads;
  for (int64_t first = int64_t{blockIdx.x} * kWarpThreads; first < columns; first += stride) {
    const int64_t c = first + threadIdx.x;
    float sum = 0;
    for (int64_t r = threadIdx.y; c < columns && r < rows; r += kRowLanes) {
      const int64_t i = r * columns + c;
      if (relu_output != nullptr && relu_output[i] == 0) {
        delta[i] = 0;
      } else {
        sum += delta[i];
      }
    }
    partial[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y == 0 && c < columns) {
      for (int lane = 1; lane < kRowLanes; ++lane) sum += partial[lane][threadIdx.x];
      bias_gradient[c] = sum;
    }
    __syncthreads();  // The next columns overwrite `partial`.
  }
}

template <typename Loop>
__global__ void LoopKernel(Loop loop) {
  const int64_t items = loop.items();
  const int64_t stride = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < items; i += stride) loop(i);
}

cudaLaunchConfig_t GridFor(cudaStream_t stream, int64_t items, int64_t items_per_block,
                           dim3 block) {
  const int64_t blocks = (items + items_per_block - 1) / items_per_block;
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(static_cast<unsigned>(blocks < kMaxGridBlocks ? blocks : kMaxGridBlocks));
  config.blockDim = block;
  config.stream = stream;
  return config;
}

template <typename Loop>
cudaError_t LaunchOverItems(cudaStream_t stream, const Loop& loop) {
  const auto config = GridFor(stream, loop.items(), kBlockThreads, dim3(kBlockThreads));
  return cudaLaunchKernelEx(&config, LoopKernel<Loop>, loop);
}

// Stops at the first failure.
template <typename... Kernels>
cudaError_t LoadEach(Kernels*... kernels) {
  cudaError_t error = cudaSuccess;
  const auto load = [&error](auto* kernel) {
    cudaFuncAttributes attributes = {};
    if (error == cudaSuccess) error = cudaFuncGetAttributes(&attributes, kernel);
  };
  (load(kernels), ...);
  return error;
}

}  // namespace

cudaError_t LoadKernels() {
  return LoadEach(BiasReluKernel, BiasSoftmaxCrossEntropyKernel, BiasReluBackwardKernel,
                  LoopKernel<Embed>, LoopKernel<OutputLoss>, LoopKernel<WeighRows>,
                  LoopKernel<EmbedBackward>);
}

cudaError_t LaunchBiasRelu(cudaStream_t stream, int64_t rows, int64_t columns, const float* bias,
                           float* values) {
  const auto config = GridFor(stream, rows * columns, kBlockThreads, dim3(kBlockThreads));
  return cudaLaunchKernelEx(&config, BiasReluKernel, rows * columns, columns, bias, values);
}

cudaError_t LaunchBiasSoftmaxCrossEntropy(cudaStream_t stream, int64_t rows, int64_t classes,
                                          const float* bias, const int32_t* labels, float* logits,
                                          float* losses, float* hits) {
  int threads = kWarpThreads;
  while (threads < classes && threads < kBlockThreads) threads *= 2;
  const auto config = GridFor(stream, rows, 1, dim3(threads));
  return cudaLaunchKernelEx(&config, BiasSoftmaxCrossEntropyKernel, rows, classes, bias, labels,
                            logits, losses, hits);
}

cudaError_t LaunchBiasReluBackward(cudaStream_t stream, int64_t rows, int64_t columns,
                                   const float* relu_output, float* delta, float* bias_gradient) {
  const auto config = GridFor(stream, columns, kWarpThreads, dim3(kWarpThreads, kRowLanes));
  return cudaLaunchKernelEx(&config, BiasReluBackwardKernel, rows, columns, relu_output, delta,
                            bias_gradient);
}

cudaError_t LaunchLoop(cudaStream_t stream, const Embed& loop) {
  return LaunchOverItems(stream, loop);
}

cudaError_t LaunchLoop(cudaStream_t stream, const OutputLoss& loop) {
  return LaunchOverItems(stream, loop);
}

cudaError_t LaunchLoop(cudaStream_t stream, const WeighRows& loop) {
  return LaunchOverItems(stream, loop);
}

cudaError_t LaunchLoop(cudaStream_t stream, const EmbedBackward& loop) {
  return LaunchOverItems(stream, loop);
}

}  // namespace pawl
