#ifndef PAWL_CUDA_STREAM_H_
#define PAWL_CUDA_STREAM_H_

#include <cuda_runtime.h>

#include <string>
#include <string_view>

#include "common/clock.h"
#include "common/status.h"
#include "cuda/cuda_device.h"

namespace pawl {

// "out of memory (cudaErrorMemoryAllocation)"
std::string DescribeCudaError(cudaError_t error);

// A stream on the current GPU, and the first failure of anything done with it.
//
// Freeing memory or a handle waits for the GPU with no deadline. So once the stream has failed, and
// may never drain, its users free nothing and leave that to the end of the process.
class CudaStream {
 public:
  // `name` starts each message. Check ok() afterwards.
  CudaStream(std::string name, CudaOptions options);
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;
  ~CudaStream();

  cudaStream_t get() const { return stream_; }
  bool ok() const { return status_.ok(); }
  const Status& status() const { return status_; }

  // Each keeps only the first failure. Check returns ok().
  void Fail(const Status& failure);
  bool Check(cudaError_t error, std::string_view action);

  // Polls until the queued work is done or the limit passes, and returns ok().
  bool Wait();
  // From now on the limit for later passes applies.
  void EndPass() { first_pass_ = false; }

 private:
  const std::string name_;
  const CudaOptions options_;
  cudaStream_t stream_ = nullptr;
  Status status_;
  bool first_pass_ = true;
  Duration longest_wait_{0};
};

}  // namespace pawl

#endif  // PAWL_CUDA_STREAM_H_
