#ifndef PAWL_WORKER_MODELS_PARTS_H_
#define PAWL_WORKER_MODELS_PARTS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/device/device.h"
#include "worker/data/samples/samples.h"

// What the built-in models share.
namespace pawl {

struct InitialTensor {
  std::string name;
  std::vector<uint64_t> shape;
  std::vector<float> values;
  std::string dtype;  // Makes it an exact buffer, which has a value for each of its bytes.
};

// Means over a batch, weighted as its samples are. Zeros if it has no weight at all.
struct Score {
  double loss = 0;
  double accuracy = 0;
};

// One span for each tensor, in the order of the model's Initialize.
using Weights = std::span<const std::span<const float>>;
using Gradients = std::span<const std::span<float>>;
// Gets the index of a tensor whose gradient is final and in host memory.
using OnGradient = std::function<void(size_t)>;

// A linear layer between each two widths, with ReLU between the layers. The last layer's bias is
// left to the caller, who may fuse it with the loss or have none. Pointers are device addresses.
class LayerStack {
 public:
  // `device` outlives it. The model's tensors from `first_tensor` on are those of Initialize.
  LayerStack(Device& device, std::span<const int64_t> widths, size_t first_tensor);

  size_t size() const { return layers_.size(); }
  bool empty() const { return layers_.empty(); }

  // layers.K.weight (out, in) and layers.K.bias (out), uniform within 1/sqrt(in) of zero, as in
  // torch.nn.Linear.
  std::vector<InitialTensor> Initialize(uint64_t seed) const;

  // Takes `input` (rows, in), and returns the last layer's product (rows, out).
  float* Forward(Weights weights, int64_t rows, const float* input);
  // After Forward, writes the product of layer `k` to `output`.
  void Multiply(size_t k, float* output);
  // After Forward, writes the gradients from the last layer down. `delta` is the gradient with
  // respect to what Forward returned. If `to_input`, it returns that with respect to the input.
  const float* Backward(float* delta, Gradients gradients, const OnGradient& ready, bool to_input);

 private:
  struct Layer {
    int64_t in = 0;
    int64_t out = 0;
    const float* input = nullptr;   // (rows, in)
    const float* weight = nullptr;  // (out, in)
  };

  Device& device_;
  const size_t first_tensor_;
  std::vector<Layer> layers_;
  int64_t rows_ = 0;
};

// The sum of the samples' weights, or else their number.
double TotalWeight(const Batch& batch);
// What a slice of these samples counts for in a step. Nothing if they have no weights.
std::optional<double> SliceWeight(const Batch& batch);

// The host's memory for the scores of one pass at a time.
class Scorer {
 public:
  // Names what the samples should give, and their scores, to the device.
  RowScores Begin(Device& device, const Batch& batch);
  // Once that pass has finished.
  Score Mean(const Batch& batch) const;

 private:
  std::vector<float> shares_;
  std::vector<float> losses_;
  std::vector<float> hits_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_MODELS_PARTS_H_
