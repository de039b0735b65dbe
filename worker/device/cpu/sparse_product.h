#ifndef PAWL_WORKER_DEVICE_CPU_SPARSE_PRODUCT_H_
#define PAWL_WORKER_DEVICE_CPU_SPARSE_PRODUCT_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "common/base/buffer.h"
#include "common/device/device.h"

namespace pawl {

// Products whose left factor is largely zeros, as ReLU's outputs and their gradients are. BLAS
// would multiply those too. Each element is summed in the order of the depth, so AVX2 and AVX-512
// give the same bits.
class SparseMultiplier {
 public:
  // A value of the left factor that is not zero.
  struct Entry {
    float value;
    uint32_t offset;  // Of the row that it multiplies, in a panel of the right factor.
  };

  // Over all instruction sets.
  static constexpr int64_t kWidestPanel = 128;
  static constexpr int64_t kShallowestPanel = 48;

  // `blas_core` names OpenBLAS's kernels.
  explicit SparseMultiplier(std::string_view blas_core);

  // Does nothing and returns false if BLAS is likely to be faster, or if the right factor has a NaN
  // or an infinity, which a zero must not hide. That depends on the arguments and `blas_core`
  // alone, and the memory that it keeps depends on their shapes alone.
  bool Multiply(const MatrixProduct& product);

 private:
  int64_t densest_percent_ = 0;
  std::vector<Entry> entries_;
  std::vector<uint32_t> ends_;
  Buffer sums_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_DEVICE_CPU_SPARSE_PRODUCT_H_
