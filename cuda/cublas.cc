#include "cuda/cublas.h"

#include <dlfcn.h>

#include <string>

namespace pawl {
namespace {

Result<void*> OpenCublasLibrary() {
  const std::string name = fmt::format("libcublas.so.{}", CUBLAS_VER_MAJOR);
  std::string first_error;
  // The loader's own search comes first, so that LD_LIBRARY_PATH wins.
  for (const char* folder : {"", PAWL_CUDA_LIBRARY_DIR "/", "/usr/local/cuda/lib64/"}) {
    if (void* library = dlopen((folder + name).c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
    if (first_error.empty()) first_error = dlerror();
  }
  return Status::NotFound(
      fmt::format("cannot load cuBLAS ({}); add its folder to LD_LIBRARY_PATH", first_error));
}

template <typename Function>
Status FindCublasFunction(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  return function != nullptr ? Status() : Status::Failed(fmt::format("cuBLAS has no {}", name));
}

}  // namespace

Result<Cublas> LoadCublas() {
  PAWL_ASSIGN_OR_RETURN(void* library, OpenCublasLibrary());
  Cublas api;
  PAWL_RETURN_IF_ERROR(FindCublasFunction(library, "cublasCreate_v2", api.create));
  PAWL_RETURN_IF_ERROR(FindCublasFunction(library, "cublasDestroy_v2", api.destroy));
  PAWL_RETURN_IF_ERROR(FindCublasFunction(library, "cublasSetStream_v2", api.set_stream));
  PAWL_RETURN_IF_ERROR(FindCublasFunction(library, "cublasSetWorkspace_v2", api.set_workspace));
  PAWL_RETURN_IF_ERROR(FindCublasFunction(library, "cublasSetMathMode", api.set_math_mode));
  PAWL_RETURN_IF_ERROR(FindCublasFunction(library, "cublasSetAtomicsMode", api.set_atomics_mode));
  PAWL_RETURN_IF_ERROR(FindCublasFunction(library, "cublasSgemm_v2", api.sgemm));
  PAWL_RETURN_IF_ERROR(FindCublasFunction(library, "cublasGetStatusName", api.status_name));
  PAWL_RETURN_IF_ERROR(FindCublasFunction(library, "cublasGetVersion_v2", api.get_version));
  return api;
}

}  // namespace pawl
