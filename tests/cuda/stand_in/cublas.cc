#include "cuda/cublas.h"

#include <array>
#include <cstdint>
#include <set>

#include "tests/cuda/stand_in/stand_in.h"

namespace gpu = pawl::stand_in;

// The defaults are the ones that a device must not leave in place.
struct cublasContext {
  cudaStream_t stream = nullptr;
  cublasMath_t math = CUBLAS_DEFAULT_MATH;
  cublasAtomicsMode_t atomics = CUBLAS_ATOMICS_ALLOWED;
  void* workspace = nullptr;
  std::set<std::array<int, 5>> shapes;  // Each has a kernel, which its first product loads.
};

namespace {

cublasContext the_context;

// A column-major matrix, with the rows and columns that it has after `operation`.
struct Operand {
  const float* values;
  cublasOperation_t operation;
  int64_t rows;
  int64_t columns;
  int64_t leading;

  bool Valid() const {
    const int64_t stored_rows = operation == CUBLAS_OP_N ? rows : columns;
    const int64_t stored_columns = operation == CUBLAS_OP_N ? columns : rows;
    const int64_t elements = leading * (stored_columns - 1) + stored_rows;
    return gpu::Require(rows > 0 && columns > 0, "give cuBLAS positive dimensions") &&
           gpu::Require(leading >= stored_rows, "give cuBLAS valid leading dimensions") &&
           gpu::Require(gpu::IsGpuMemory(values, elements * sizeof(float)),
                        "give cuBLAS matrices that lie in GPU memory");
  }

  float At(int64_t row, int64_t column) const {
    return values[operation == CUBLAS_OP_N ? row + column * leading : column + row * leading];
  }
};

template <typename T>
cublasStatus_t SetOption(T& option, T value) {
  if (gpu::CallFails()) return CUBLAS_STATUS_INTERNAL_ERROR;
  option = value;
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

const char* cublasGetStatusName(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INTERNAL_ERROR ? "INJECTED" : "OTHER";
}

cublasStatus_t cublasCreate_v2(cublasHandle_t* handle) {
  if (gpu::CallFails()) return CUBLAS_STATUS_INTERNAL_ERROR;
  the_context = {};
  *handle = &the_context;
  ++gpu::counters.live;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy_v2(cublasHandle_t handle) {
  if (gpu::CallFails()) return CUBLAS_STATUS_INTERNAL_ERROR;
  if (!gpu::RequireIdle()) return CUBLAS_STATUS_INVALID_VALUE;
  *handle = {};
  --gpu::counters.live;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream_v2(cublasHandle_t handle, cudaStream_t stream) {
  handle->workspace = nullptr;
  return SetOption(handle->stream, stream);
}

cublasStatus_t cublasSetWorkspace_v2(cublasHandle_t handle, void* workspace, size_t bytes) {
  gpu::Require(gpu::IsGpuMemory(workspace, bytes), "give cuBLAS a workspace in GPU memory");
  gpu::Reserve(workspace);
  return SetOption(handle->workspace, workspace);
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return SetOption(handle->math, mode);
}

cublasStatus_t cublasSetAtomicsMode(cublasHandle_t handle, cublasAtomicsMode_t mode) {
  return SetOption(handle->atomics, mode);
}

cublasStatus_t cublasSgemm_v2(cublasHandle_t handle, cublasOperation_t transa,
                              cublasOperation_t transb, int m, int n, int k, const float* alpha,
                              const float* a, int lda, const float* b, int ldb, const float* beta,
                              float* c, int ldc) {
  if (gpu::CallFails()) return CUBLAS_STATUS_INTERNAL_ERROR;
  const Operand left = {a, transa, m, k, lda};
  const Operand right = {b, transb, k, n, ldb};
  const bool valid =
      left.Valid() && right.Valid() && Operand{c, CUBLAS_OP_N, m, n, ldc}.Valid() &&
      gpu::Require(c != a && c != b, "not multiply in place") &&
      gpu::Require(handle->workspace != nullptr, "set cuBLAS's workspace after its stream") &&
      gpu::Require(handle->math == CUBLAS_PEDANTIC_MATH, "turn off TF32") &&
      gpu::Require(handle->atomics == CUBLAS_ATOMICS_NOT_ALLOWED, "turn off atomics") &&
      (!handle->shapes.insert({transa, transb, m, n, k}).second || gpu::RequireIdle());
  // One running sum in f32 rounds as badly as a real kernel is likely to.
  const auto multiply = [=, alpha = *alpha, beta = *beta] {
    for (int64_t j = 0; j < n; ++j) {
      for (int64_t i = 0; i < m; ++i) {
        float sum = 0;
        for (int64_t l = 0; l < k; ++l) sum += left.At(i, l) * right.At(l, j);
        float& out = c[i + j * ldc];
        out = alpha * sum + (beta == 0 ? 0 : beta * out);
      }
    }
  };
  return valid && gpu::Enqueue(handle->stream, gpu::kCompute, multiply)
             ? CUBLAS_STATUS_SUCCESS
             : CUBLAS_STATUS_INVALID_VALUE;
}

// In place of cuda/cublas.cc.
cublasStatus_t cublasGetVersion_v2(cublasHandle_t /*handle*/, int* version) {
  *version = 0;
  return CUBLAS_STATUS_SUCCESS;
}

pawl::Result<pawl::Cublas> pawl::LoadCublas() {
  if (!gpu::behaviour.has_cublas) return Status::NotFound("cannot load cuBLAS");
  gpu::counters.cublas_loaded = true;
  return Cublas{cublasCreate_v2,       cublasDestroy_v2,    cublasSetStream_v2,
                cublasSetWorkspace_v2, cublasSetMathMode,   cublasSetAtomicsMode,
                cublasSgemm_v2,        cublasGetStatusName, cublasGetVersion_v2};
}
