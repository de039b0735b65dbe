#ifndef PAWL_WORKER_MODELS_PARTS_H_
#define PAWL_WORKER_MODELS_PARTS_H_

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

// What the built-in models share.
namespace pawl {

struct InitialTensor {
  std::string name;
  std::vector<uint64_t> shape;
  std::vector<float> values;
  std::string dtype;  // Makes it an exact buffer, which has a value for each of its bytes.
};

// Means over a batch.
struct Score {
  double loss = 0;
  double accuracy = 0;
};

// One span for each tensor, in the order of the model's Initialize.
using Weights = std::span<const std::span<const float>>;
using Gradients = std::span<const std::span<float>>;
// Gets the index of a tensor whose gradient is final and in host memory.
using OnGradient = std::function<void(size_t)>;

// layers.K.weight (out, in) and layers.K.bias (out) between each two widths, uniform within
// 1/sqrt(in) of zero, as in torch.nn.Linear.
std::vector<InitialTensor> InitialLayers(std::span<const int64_t> widths, uint64_t seed);

// `scores` has each sample's loss, and then each sample's hit.
Score MeanScore(std::span<const float> scores);

}  // namespace pawl

#endif  // PAWL_WORKER_MODELS_PARTS_H_
