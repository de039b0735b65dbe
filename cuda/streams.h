#ifndef PAWL_CUDA_STREAMS_H_
#define PAWL_CUDA_STREAMS_H_

#include <cuda_runtime.h>

#include <string>
#include <string_view>
#include <vector>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "cuda/cuda_device.h"

namespace pawl {

// "out of memory (cudaErrorMemoryAllocation)"
std::string DescribeCudaError(cudaError_t error);

// Three streams on the current GPU, their events, and the first failure of anything done with them.
//
// Freeing memory or a handle waits for the GPU with no deadline. So once the streams have failed,
// and may never drain, their users free nothing and leave that to the end of the process.
class CudaStreams {
 public:
  // `name` starts each message. Check ok() afterwards.
  CudaStreams(std::string name, CudaOptions options);
  CudaStreams(const CudaStreams&) = delete;
  CudaStreams& operator=(const CudaStreams&) = delete;
  ~CudaStreams();

  cudaStream_t upload() const { return upload_; }
  cudaStream_t compute() const { return compute_; }
  cudaStream_t download() const { return download_; }
  bool ok() const { return status_.ok(); }
  const Status& status() const { return status_; }

  // Each keeps only the first failure. Check returns ok().
  void Fail(const Status& failure);
  bool Check(cudaError_t error, std::string_view action);

  // An event for the work queued so far, valid until EndPass. Null after a failure.
  cudaEvent_t Mark(cudaStream_t stream);
  // What is queued on `later` from now on waits for what has been queued on `earlier`.
  bool Order(cudaStream_t earlier, cudaStream_t later);

  // Each polls until that work, or all work, is done or the limit passes, and returns ok().
  bool Wait(cudaEvent_t event);
  bool Drain();

  // Call it after Drain. From now on the limit for later passes applies.
  void EndPass();

 private:
  template <typename Query>
  bool Poll(Query query);

  const std::string name_;
  const CudaOptions options_;
  cudaStream_t upload_ = nullptr;
  cudaStream_t compute_ = nullptr;
  cudaStream_t download_ = nullptr;
  std::vector<cudaEvent_t> events_;
  size_t events_used_ = 0;
  Status status_;
  bool first_pass_ = true;
  Duration longest_wait_{0};
};

}  // namespace pawl

#endif  // PAWL_CUDA_STREAMS_H_
