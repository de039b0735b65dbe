#ifndef PAWL_CUDA_CUDA_DEVICE_H_
#define PAWL_CUDA_CUDA_DEVICE_H_

#include <functional>
#include <memory>
#include <string_view>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/device/device.h"

namespace pawl {

struct CudaOptions {
  // How long one wait for the GPU may take. After the first pass, the limit is the larger of
  // `pass_limit` and five times the longest wait so far.
  Duration first_pass_limit = std::chrono::minutes(10);
  Duration pass_limit = std::chrono::minutes(1);
  // Asked during a wait. If it says true, the device fails with kCancelled.
  std::function<bool()> interrupted = [] { return false; };
  // Gets each line that the device has to say.
  std::function<void(std::string_view)> log;
};

// kNotFound, with the reason, if this build or this host has no such GPU that Pawl can use. cuBLAS
// is loaded only once a GPU is found.
Result<std::unique_ptr<Device>> OpenCudaDevice(int ordinal, const CudaOptions& options);

}  // namespace pawl

#endif  // PAWL_CUDA_CUDA_DEVICE_H_
