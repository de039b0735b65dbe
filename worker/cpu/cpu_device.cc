#include "worker/cpu/cpu_device.h"

#include <cblas.h>

#include <algorithm>
#include <cmath>
#include <vector>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "common/buffer.h"
#include "worker/cpu/openblas.h"
#include "worker/cpu/sparse_product.h"

namespace pawl {
namespace {

// A confident softmax and decayed weights produce denormals, and many x86 CPUs spend over a hundred
// cycles on each. The caller's mode is restored, because the client's arithmetic must not change.
class ScopedFlushDenormals {
#if defined(__x86_64__)
 public:
  ScopedFlushDenormals() { _mm_setcsr(saved_ | kFlushToZero | kDenormalsAreZero); }
  ~ScopedFlushDenormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushToZero = 1 << 15;
  static constexpr unsigned kDenormalsAreZero = 1 << 6;
  const unsigned saved_ = _mm_getcsr();
#endif
};

class CpuDevice final : public Device {
 public:
  std::string Description() const override { return "cpu (OpenBLAS, " + core_ + " kernels)"; }

  void Pin(std::span<const float> /*host*/, Use /*use*/, uint64_t /*version*/) override {}

  float* Output(std::span<float> host) override { return host.data(); }

  void Deliver(const float* /*output*/, std::function<void()> arrived) override {
    if (arrived) arrived();
  }

  float* Scratch(size_t elements) override {
    if (scratch_used_ == scratch_.size()) scratch_.emplace_back();
    Buffer& buffer = scratch_[scratch_used_++];
    if (buffer.size() < elements) buffer = Buffer::Allocate(elements);
    return buffer.mutable_values().data();
  }

  void Multiply(const MatrixProduct& p) override {
    [[maybe_unused]] const ScopedFlushDenormals flush;
    if (sparse_.Multiply(p)) return;
    cblas_sgemm(CblasRowMajor, p.a_transposed ? CblasTrans : CblasNoTrans,
                p.b_transposed ? CblasTrans : CblasNoTrans, p.rows, p.columns, p.depth, 1, p.a,
                p.a_transposed ? p.rows : p.depth, p.b, p.b_transposed ? p.depth : p.columns, 0,
                p.out, p.columns);
  }

  void BiasRelu(int64_t rows, int64_t columns, const float* bias, float* values) override {
    [[maybe_unused]] const ScopedFlushDenormals flush;
    for (float* row = values; row != values + rows * columns; row += columns) {
      for (int64_t c = 0; c < columns; ++c) {
        const float value = row[c] + bias[c];
        row[c] = value < 0 ? 0 : value;
      }
    }
  }

  void BiasSoftmaxCrossEntropy(int64_t rows, int64_t classes, const float* bias,
                               const int32_t* labels, float* logits, float* losses,
                               float* hits) override {
    [[maybe_unused]] const ScopedFlushDenormals flush;
    const float share = 1 / static_cast<float>(rows);
    for (int64_t r = 0; r < rows; ++r) {
      float* row = logits + r * classes;
      for (int64_t c = 0; c < classes; ++c) row[c] += bias[c];
      const int64_t best = std::max_element(row, row + classes) - row;
      const float largest = row[best];
      const float margin = largest - row[labels[r]];
      double wide_sum = 0;
      for (int64_t c = 0; c < classes; ++c) {
        row[c] = std::exp(row[c] - largest);
        wide_sum += row[c];
      }
      const auto sum = static_cast<float>(wide_sum);
      losses[r] = std::log(sum) + margin;
      hits[r] = best == labels[r] && !std::isnan(losses[r]) ? 1 : 0;
      for (int64_t c = 0; c < classes; ++c) {
        row[c] = (row[c] / sum - (c == labels[r] ? 1.0f : 0.0f)) * share;
      }
    }
  }

  void BiasReluBackward(int64_t rows, int64_t columns, const float* relu_output, float* delta,
                        float* bias_gradient) override {
    [[maybe_unused]] const ScopedFlushDenormals flush;
    std::fill_n(bias_gradient, columns, 0.0f);
    for (int64_t r = 0; r < rows; ++r) {
      float* row = delta + r * columns;
      if (relu_output != nullptr) {
        const float* output = relu_output + r * columns;
        for (int64_t c = 0; c < columns; ++c) {
          const float value = row[c];
          row[c] = output[c] == 0 ? 0 : value;
        }
      }
      for (int64_t c = 0; c < columns; ++c) bias_gradient[c] += row[c];
    }
  }

  Status Finish() override {
    scratch_used_ = 0;
    return {};
  }

 private:
  const void* InputBytes(std::span<const std::byte> host) override { return host.data(); }

  const std::string core_ = PrepareOpenBlas();
  SparseMultiplier sparse_{core_};
  std::vector<Buffer> scratch_;  // In the order in which a pass asks for them.
  size_t scratch_used_ = 0;
};

}  // namespace

std::unique_ptr<Device> OpenCpuDevice() { return std::make_unique<CpuDevice>(); }

}  // namespace pawl
