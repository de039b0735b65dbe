#ifndef PAWL_WORKER_DEVICE_HOST_HOST_DEVICE_H_
#define PAWL_WORKER_DEVICE_HOST_HOST_DEVICE_H_

#include <vector>

#include "common/base/buffer.h"
#include "common/device/device.h"

namespace pawl {

// A device that computes on the calling thread, in place in its inputs and outputs, and treats
// denormal numbers as zero. The CPU device is this with a faster product.
//
// It is apart so that `pawl` need not load OpenBLAS, which may start threads as it is loaded. They
// would take the signals that `pawl run` blocks and waits for.
class HostDevice : public Device {
 public:
  std::string Description() const override { return "cpu"; }
  void Pin(std::span<const float> /*host*/, Use /*use*/, uint64_t /*version*/) override {}
  float* Output(std::span<float> host) override { return host.data(); }
  void Deliver(const float* output, std::function<void()> arrived) override;
  float* Scratch(size_t elements) override;
  void Multiply(const MatrixProduct& product) final;
  void BiasRelu(int64_t rows, int64_t columns, const float* bias, float* values) override;
  void BiasSoftmaxCrossEntropy(int64_t rows, int64_t classes, const float* bias,
                               const int32_t* labels, float* logits, float* losses,
                               float* hits) override;
  void BiasReluBackward(int64_t rows, int64_t columns, const float* relu_output, float* delta,
                        float* bias_gradient) override;
  void Run(const Embed& loop) override;
  void Run(const OutputLoss& loop) override;
  void Run(const WeighRows& loop) override;
  void Run(const EmbedBackward& loop) override;
  Status Finish() override;

 private:
  const void* InputBytes(std::span<const std::byte> host) override { return host.data(); }
  // Sums in the order of the depth, so a row's result does not depend on the other rows.
  virtual void ComputeProduct(const MatrixProduct& product);

  std::vector<Buffer> scratch_;  // In the order in which a pass asks for them.
  size_t scratch_used_ = 0;
};

}  // namespace pawl

#endif  // PAWL_WORKER_DEVICE_HOST_HOST_DEVICE_H_
