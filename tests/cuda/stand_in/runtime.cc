#include <gtest/gtest.h>
#include <sanitizer/asan_interface.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include "tests/cuda/stand_in/stand_in.h"

struct CUstream_st {
  bool open = false;
  bool polled = false;
  std::vector<std::function<void()>> queue;
};

namespace pawl::stand_in {
namespace {

// Sizes, by address.
using Allocations = std::map<char*, size_t, std::less<>>;

Allocations gpu_memory;
Allocations pinned_memory;
CUstream_st the_stream;

bool Holds(const Allocations& memory, const void* address, size_t bytes) {
  const auto* start = static_cast<const char*>(address);
  auto block = memory.upper_bound(start);
  if (block == memory.begin()) return false;
  --block;
  return start + bytes <= block->first + block->second;
}

cudaError_t AllocateIn(Allocations& memory, void** address, size_t bytes) {
  if (CallFails()) return cudaErrorUnknown;
  if (!RequireIdle()) return cudaErrorInvalidValue;
  *address = std::memset(std::malloc(bytes), 0xff, bytes);
  memory[static_cast<char*>(*address)] = bytes;
  if (&memory == &gpu_memory) ASAN_POISON_MEMORY_REGION(*address, bytes);
  ++counters.allocations;
  ++counters.live;
  return cudaSuccess;
}

cudaError_t FreeIn(Allocations& memory, void* address) {
  if (CallFails()) return cudaErrorUnknown;
  if (!RequireIdle() ||
      !Require(memory.erase(static_cast<char*>(address)) == 1, "free what was allocated")) {
    return cudaErrorInvalidValue;
  }
  std::free(address);
  --counters.live;
  return cudaSuccess;
}

bool RequireStream(cudaStream_t stream) {
  return Require(stream == &the_stream && stream->open, "use the stream that was created");
}

void RunQueue() {
  for (const auto& block : gpu_memory) ASAN_UNPOISON_MEMORY_REGION(block.first, block.second);
  for (const auto& work : std::exchange(the_stream.queue, {})) work();
  for (const auto& block : gpu_memory) ASAN_POISON_MEMORY_REGION(block.first, block.second);
}

bool WithinLaunchLimits(dim3 grid, dim3 block) {
  const uint64_t threads = uint64_t{block.x} * block.y * block.z;
  return threads >= 1 && threads <= 1024 && block.z <= 64 && grid.x >= 1 && grid.x < 1u << 31 &&
         grid.y >= 1 && grid.y < 1 << 16 && grid.z >= 1 && grid.z < 1 << 16;
}

}  // namespace

void Reset() {
  for (Allocations* memory : {&gpu_memory, &pinned_memory}) {
    for (const auto& block : std::exchange(*memory, {})) std::free(block.first);
  }
  the_stream = {};
  behaviour = {};
  counters = {};
}

bool CallFails() { return counters.calls++ == behaviour.failing_call; }

bool Require(bool condition, std::string_view rule) {
  if (!condition) ADD_FAILURE() << "the CUDA device must " << rule;
  return condition;
}

bool RequireIdle() {
  return Require(the_stream.queue.empty(), "wait for queued work before a call that may block");
}

bool IsGpuMemory(const void* address, size_t bytes) { return Holds(gpu_memory, address, bytes); }

bool Enqueue(cudaStream_t stream, std::function<void()> work) {
  if (!RequireStream(stream)) return false;
  stream->queue.push_back(std::move(work));
  stream->polled = false;
  return true;
}

cudaError_t LoadKernel() { return CallFails() ? cudaErrorUnknown : behaviour.kernel_load_error; }

cudaError_t Launch(const cudaLaunchConfig_t& config, std::initializer_list<const void*> pointers,
                   const std::function<void()>& thread) {
  if (CallFails()) return cudaErrorUnknown;
  bool valid = Require(WithinLaunchLimits(config.gridDim, config.blockDim), "keep launch limits");
  for (const void* pointer : pointers) {
    valid &= Require(pointer == nullptr || IsGpuMemory(pointer, 1), "give kernels GPU memory");
  }
  const auto run = [=] { RunGrid(config.gridDim, config.blockDim, thread); };
  return valid && Enqueue(config.stream, run) ? cudaSuccess : cudaErrorInvalidValue;
}

}  // namespace pawl::stand_in

namespace gpu = pawl::stand_in;

const char* cudaGetErrorName(cudaError_t error) {
  return error == cudaErrorUnknown ? "INJECTED" : "OTHER";
}

const char* cudaGetErrorString(cudaError_t /*error*/) { return "an error of the stand-in"; }

cudaError_t cudaGetDeviceCount(int* count) {
  if (gpu::CallFails()) return cudaErrorUnknown;
  if (gpu::behaviour.driver_error == cudaSuccess) *count = 1;
  return gpu::behaviour.driver_error;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  if (gpu::CallFails()) return cudaErrorUnknown;
  *properties = {"stand-in", 7, 5};
  return ordinal == 0 ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaSetDevice(int ordinal) {
  if (gpu::CallFails()) return cudaErrorUnknown;
  return ordinal == 0 ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  if (gpu::CallFails()) return cudaErrorUnknown;
  if (!gpu::Require(!gpu::the_stream.open, "use one stream")) return cudaErrorInvalidValue;
  gpu::the_stream.open = true;
  *stream = &gpu::the_stream;
  ++gpu::counters.live;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  if (gpu::CallFails()) return cudaErrorUnknown;
  if (!gpu::RequireStream(stream) || !gpu::RequireIdle()) return cudaErrorInvalidValue;
  stream->open = false;
  --gpu::counters.live;
  return cudaSuccess;
}

// The first poll after any work finds it unfinished.
cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (gpu::CallFails()) return cudaErrorUnknown;
  if (!gpu::RequireStream(stream)) return cudaErrorInvalidValue;
  if (stream->queue.empty()) return cudaSuccess;
  if (gpu::behaviour.hung || !std::exchange(stream->polled, true)) return cudaErrorNotReady;
  gpu::RunQueue();
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  return gpu::AllocateIn(gpu::gpu_memory, address, bytes);
}

cudaError_t cudaMallocHost(void** address, size_t bytes) {
  return gpu::AllocateIn(gpu::pinned_memory, address, bytes);
}

cudaError_t cudaFree(void* address) { return gpu::FreeIn(gpu::gpu_memory, address); }

cudaError_t cudaFreeHost(void* address) { return gpu::FreeIn(gpu::pinned_memory, address); }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (gpu::CallFails()) return cudaErrorUnknown;
  const bool upload = kind == cudaMemcpyHostToDevice;
  const bool valid = gpu::Require(gpu::IsGpuMemory(upload ? to : from, bytes) &&
                                      gpu::Holds(gpu::pinned_memory, upload ? from : to, bytes),
                                  "copy between GPU memory and pinned memory");
  const auto copy = [=] { std::memcpy(to, from, bytes); };
  return valid && gpu::Enqueue(stream, copy) ? cudaSuccess : cudaErrorInvalidValue;
}
