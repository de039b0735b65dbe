#include "worker/device/host/host_device.h"

#include <algorithm>
#include <array>
#include <cmath>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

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

template <typename Loop>
void RunInOrder(Loop loop) {
  [[maybe_unused]] const ScopedFlushDenormals flush;
  for (int64_t item = 0, items = loop.items(); item < items; ++item) loop(item);
}

}  // namespace

void HostDevice::Deliver(const float* /*output*/, std::function<void()> arrived) {
  if (arrived) arrived();
}

float* HostDevice::Scratch(size_t elements) {
  if (scratch_used_ == scratch_.size()) scratch_.emplace_back();
  Buffer& buffer = scratch_[scratch_used_++];
  if (buffer.size() < elements) buffer = Buffer::Allocate(elements);
  return buffer.mutable_values().data();
}

void HostDevice::Multiply(const MatrixProduct& product) {
  [[maybe_unused]] const ScopedFlushDenormals flush;
  ComputeProduct(product);
}

void HostDevice::ComputeProduct(const MatrixProduct& p) {
  const float* b = p.b;
  if (p.b_transposed) {
    float* upright = Scratch(p.depth * p.columns);
    for (int64_t c = 0; c < p.columns; ++c) {
      for (int64_t k = 0; k < p.depth; ++k) upright[k * p.columns + c] = p.b[c * p.depth + k];
    }
    b = upright;
  }
  for (int64_t r = 0; r < p.rows; ++r) {
    float* out = p.out + r * p.columns;
    std::fill_n(out, p.columns, 0.0f);
    const auto a = [&](int64_t k) {
      return p.a[p.a_transposed ? k * p.rows + r : r * p.depth + k];
    };
    const int64_t n = p.columns;
    int64_t k = 0;
    // Four terms at a time save loads and stores, and are added in the same order.
    for (; k + 4 <= p.depth; k += 4) {
      const std::array factors = {a(k), a(k + 1), a(k + 2), a(k + 3)};
      const float* terms = b + k * n;
      for (int64_t c = 0; c < n; ++c) {
        out[c] = out[c] + factors[0] * terms[c] + factors[1] * terms[n + c] +
                 factors[2] * terms[2 * n + c] + factors[3] * terms[3 * n + c];
      }
    }
    for (; k < p.depth; ++k) {
      const float factor = a(k);
      for (int64_t c = 0; c < n; ++c) out[c] += factor * b[k * n + c];
    }
  }
}

void HostDevice::BiasRelu(int64_t rows, int64_t columns, const float* bias, float* values) {
  [[maybe_unused]] const ScopedFlushDenormals flush;
  for (float* row = values; row != values + rows * columns; row += columns) {
    for (int64_t c = 0; c < columns; ++c) {
      const float value = row[c] + bias[c];
      row[c] = value < 0 ? 0 : value;
    }
  }
}

void HostDevice::BiasSoftmaxCrossEntropy(int64_t rows, int64_t classes, const float* bias,
                                         const int32_t* labels, float* logits, float* losses,
                                         float* hits) {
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

void HostDevice::BiasReluBackward(int64_t rows, int64_t columns, const float* relu_output,
                                  float* delta, float* bias_gradient) {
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

void HostDevice::Run(const Embed& loop) { RunInOrder(loop); }

void HostDevice::Run(const OutputLoss& loop) { RunInOrder(loop); }

void HostDevice::Run(const WeighRows& loop) { RunInOrder(loop); }

void HostDevice::Run(const EmbedBackward& loop) { RunInOrder(loop); }

Status HostDevice::Finish() {
  scratch_used_ = 0;
  return {};
}

}  // namespace pawl
