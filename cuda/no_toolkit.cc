// The whole of this folder in a build without a CUDA toolkit.

#include "cuda/cuda_device.h"

namespace pawl {

Result<std::unique_ptr<Device>> OpenCudaDevice(int /*ordinal*/, const CudaOptions& /*options*/) {
  return Status::NotFound("Pawl was built without CUDA");
}

}  // namespace pawl
