#ifndef PAWL_CUDA_CUBLAS_H_
#define PAWL_CUDA_CUBLAS_H_

#include <cublas_v2.h>

#include "common/base/status.h"

namespace pawl {

// The cuBLAS functions that Pawl calls. The library is over 500 MB, so it is not linked: a host
// without a GPU need not have it.
struct Cublas {
  decltype(&cublasCreate_v2) create = nullptr;
  decltype(&cublasDestroy_v2) destroy = nullptr;
  decltype(&cublasSetStream_v2) set_stream = nullptr;
  decltype(&cublasSetWorkspace_v2) set_workspace = nullptr;
  decltype(&cublasSetMathMode) set_math_mode = nullptr;
  decltype(&cublasSetAtomicsMode) set_atomics_mode = nullptr;
  decltype(&cublasSgemm_v2) sgemm = nullptr;
  decltype(&cublasGetStatusName) status_name = nullptr;
  decltype(&cublasGetVersion_v2) get_version = nullptr;
};

// Loads the library for the rest of the process. kNotFound if this host lacks it.
Result<Cublas> LoadCublas();

}  // namespace pawl

#endif  // PAWL_CUDA_CUBLAS_H_
