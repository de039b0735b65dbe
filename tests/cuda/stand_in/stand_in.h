#ifndef PAWL_TESTS_CUDA_STAND_IN_STAND_IN_H_
#define PAWL_TESTS_CUDA_STAND_IN_STAND_IN_H_

#include <cuda_runtime.h>

#include <cstdint>
#include <functional>
#include <string_view>

// One pretend GPU with one stream, on which cuda/ runs unchanged. It is stricter than a real one:
//
// - Queued work runs only once the stream is polled, so reading a result early finds NaN.
// - GPU memory starts as NaN, and AddressSanitizer stops the host if it touches it.
// - These fail the current test: a pointer to the wrong kind of memory, a launch beyond the
//   hardware's limits, a barrier that some threads miss, and a call that could wait for queued work
//   with no deadline.
namespace pawl::stand_in {

// What a test may set.
struct Behaviour {
  cudaError_t driver_error = cudaSuccess;
  cudaError_t kernel_load_error = cudaSuccess;
  bool has_cublas = true;
  int64_t failing_call = -1;      // The call with this number fails, counting from 0.
  bool hung = false;              // Queued work never finishes.
  bool reversed_threads = false;  // The order in which a block's threads run between barriers.
};

// What a test may read.
struct Counters {
  int64_t calls = 0;        // Of the runtime and cuBLAS.
  int64_t allocations = 0;  // Ever made.
  int64_t live = 0;         // Allocations, streams and handles.
  bool cublas_loaded = false;
};

inline Behaviour behaviour;
inline Counters counters;

// As in a new process: frees everything, and restores the defaults above.
void Reset();

// The rest is for the stand-in's own files.

// Counts a call, and says whether it is the one to fail.
bool CallFails();
// Fails the test unless `condition` holds, and returns it.
bool Require(bool condition, std::string_view rule);
bool RequireIdle();
bool IsGpuMemory(const void* address, size_t bytes);
bool Enqueue(cudaStream_t stream, std::function<void()> work);
// Runs `thread` for each thread of the grid, with the built-in variables set.
void RunGrid(dim3 grid, dim3 block, const std::function<void()>& thread);

}  // namespace pawl::stand_in

#endif  // PAWL_TESTS_CUDA_STAND_IN_STAND_IN_H_
