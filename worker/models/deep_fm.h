#ifndef PAWL_WORKER_MODELS_DEEP_FM_H_
#define PAWL_WORKER_MODELS_DEEP_FM_H_

#include <cstdint>
#include <span>
#include <vector>

#include "common/base/status.h"
#include "common/device/device.h"
#include "worker/data/samples/samples.h"
#include "worker/models/parts.h"

namespace pawl {

// What the sparse tables hold for each entry of a batch, or the gradients of that.
struct IdRows {
  std::vector<float> weights;     // (entries)
  std::vector<float> embeddings;  // (entries, dim)
};

// A logit with mean log loss; or, for samples with targets, a value with mean squared error. It is
// the sum of a linear model of the features and ids, the dot products of each two embeddings, and
// layers with ReLU over the features and embeddings. With `dim` 0 it is the `linear` model. Like
// Mlp, it holds no weights.
class DeepFm {
 public:
  struct Shape {
    // Of the deep layers, from their input to their one output. Empty if there are none.
    std::vector<int64_t> DeepWidths() const;

    int64_t width = 0;
    int64_t fields = 0;  // The columns with ids, or 0 if entries are not in columns.
    int64_t dim = 0;
    std::vector<int64_t> hidden;  // Empty if `dim` is 0.
  };

  // `device` outlives the model.
  DeepFm(Device& device, Shape shape);

  size_t tensors() const { return first_layer_ + (layers_.empty() ? 0 : 2 * layers_.size() - 1); }

  // linear.bias (1) and, if there are features, linear.weight (1, width), both zero. Then the
  // layers, of which the last has no bias.
  std::vector<InitialTensor> Initialize(uint64_t seed) const;

  // `batch` is not empty. Only the device can fail.
  Result<Score> Evaluate(Weights weights, const IdRows& rows, const Batch& batch);
  // Also writes every element of the mean loss's gradient. `ready` hears of each tensor once.
  Result<Score> Differentiate(
      Weights weights, const IdRows& rows, const Batch& batch, Gradients gradients,
      IdRows& row_gradients, const OnGradient& ready = [](size_t) {});

  // (samples), from the last call. In a regression, the values.
  std::span<const float> logits() const { return logits_; }

 private:
  struct Pass {
    IdSamples samples;
    const float* sums = nullptr;
    float* delta = nullptr;
  };

  Pass Forward(Weights weights, const IdRows& rows, const Batch& batch, float* id_gradients);
  Result<Score> FinishPass(const Batch& batch);

  // Null for an empty span, which a device does not take.
  const float* InputOrNull(std::span<const float> host);
  float* OutputOrNull(std::span<float> host);

  Device& device_;
  const Shape shape_;
  const size_t first_layer_;  // The index of layers.0.weight.
  LayerStack layers_;
  Scorer scorer_;
  std::vector<float> logits_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_MODELS_DEEP_FM_H_
