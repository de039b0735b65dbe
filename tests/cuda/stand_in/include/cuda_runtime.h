#ifndef PAWL_TESTS_CUDA_STAND_IN_INCLUDE_CUDA_RUNTIME_H_
#define PAWL_TESTS_CUDA_STAND_IN_INCLUDE_CUDA_RUNTIME_H_

// As much of the CUDA runtime's interface as cuda/ uses, for the host. See stand_in.h.

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <type_traits>

#define CUDART_VERSION 13000
#define __global__
#define __device__
// Blocks run one after another, so one copy serves them all.
#define __shared__ static

enum cudaError_t {
  cudaSuccess,
  cudaErrorInvalidValue,
  cudaErrorInsufficientDriver,
  cudaErrorNoDevice,
  cudaErrorStubLibrary,
  cudaErrorInvalidDeviceFunction,
  cudaErrorNoKernelImageForDevice,
  cudaErrorUnsupportedPtxVersion,
  cudaErrorNotReady,
  cudaErrorNotSupported,
  cudaErrorMemoryAllocation,
  cudaErrorHostMemoryAlreadyRegistered,
  cudaErrorUnknown,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum cudaDeviceAttr { cudaDevAttrHostRegisterSupported, cudaDevAttrHostRegisterReadOnlySupported };
inline constexpr unsigned cudaStreamNonBlocking = 1;
inline constexpr unsigned cudaEventDisableTiming = 2;
inline constexpr unsigned cudaHostRegisterDefault = 0;
inline constexpr unsigned cudaHostRegisterReadOnly = 8;
using cudaEvent_t = struct CUevent_st*;
using cudaStream_t = struct CUstream_st*;

struct dim3 {
  explicit dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};

struct cudaDeviceProp {
  char name[256];
  int major;
  int minor;
};

struct cudaFuncAttributes {};

struct cudaLaunchConfig_t {
  dim3 gridDim{0};
  dim3 blockDim{0};
  cudaStream_t stream;
};

inline dim3 gridDim, blockDim, blockIdx, threadIdx;
void __syncthreads();

const char* cudaGetErrorName(cudaError_t error);
const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError();
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int ordinal);
cudaError_t cudaSetDevice(int ordinal);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamQuery(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaHostRegister(void* address, size_t bytes, unsigned flags);
cudaError_t cudaHostUnregister(void* address);
cudaError_t cudaMalloc(void** address, size_t bytes);
cudaError_t cudaMallocHost(void** address, size_t bytes);
cudaError_t cudaFree(void* address);
cudaError_t cudaFreeHost(void* address);
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);

namespace pawl::stand_in {

cudaError_t LoadKernel();
cudaError_t Launch(const cudaLaunchConfig_t& config, std::initializer_list<const void*> pointers,
                   const std::function<void()>& thread);

template <typename T>
const void* PointerOrNull(T argument) {
  if constexpr (std::is_pointer_v<T>) return argument;
  return nullptr;
}

}  // namespace pawl::stand_in

template <typename Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* /*attributes*/, Kernel* /*kernel*/) {
  return pawl::stand_in::LoadKernel();
}

template <typename... Parameters>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               std::type_identity_t<Parameters>... arguments) {
  return pawl::stand_in::Launch(*config, {pawl::stand_in::PointerOrNull(arguments)...},
                                [=] { kernel(arguments...); });
}

#endif  // PAWL_TESTS_CUDA_STAND_IN_INCLUDE_CUDA_RUNTIME_H_
