#include "worker/device/cpu/cpu_device.h"

#include <cblas.h>

#include "worker/device/cpu/openblas.h"
#include "worker/device/cpu/sparse_product.h"
#include "worker/device/host/host_device.h"

namespace pawl {
namespace {

class CpuDevice final : public HostDevice {
 public:
  std::string Description() const override { return "cpu (OpenBLAS, " + core_ + " kernels)"; }
  std::string Arithmetic() const override {
    // "OpenBLAS 0.3.21", and then how it was built.
    const std::string config = openblas_get_config();
    return config.substr(0, config.find(' ', config.find(' ') + 1)) + ", " + core_ +
           " kernels, 1 thread";
  }

 private:
  void ComputeProduct(const MatrixProduct& p) override {
    if (sparse_.Multiply(p)) return;
    cblas_sgemm(CblasRowMajor, p.a_transposed ? CblasTrans : CblasNoTrans,
                p.b_transposed ? CblasTrans : CblasNoTrans, p.rows, p.columns, p.depth, 1, p.a,
                p.a_transposed ? p.rows : p.depth, p.b, p.b_transposed ? p.depth : p.columns, 0,
                p.out, p.columns);
  }

  const std::string core_ = PrepareOpenBlas();
  SparseMultiplier sparse_{core_};
};

}  // namespace

std::unique_ptr<Device> OpenCpuDevice() { return std::make_unique<CpuDevice>(); }

}  // namespace pawl
