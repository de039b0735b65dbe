#ifndef PAWL_WORKER_MODELS_MLP_H_
#define PAWL_WORKER_MODELS_MLP_H_

#include <cstdint>
#include <span>
#include <vector>

#include "common/base/status.h"
#include "common/device/device.h"
#include "common/job/job.h"
#include "worker/data/samples/samples.h"
#include "worker/models/parts.h"

namespace pawl {

// The widths of the job's model, from its input to its classes. kBadInput if it is too large.
Result<std::vector<int64_t>> LayerWidths(const LoadedJob& job, int64_t features, int64_t classes);

// Linear layers with ReLU between them, and mean cross-entropy; or, for samples with targets, one
// output and its mean squared error. With one layer it is the `linear` model. It holds no weights,
// so a result depends on the arguments and the device alone, and it allocates only for a batch
// larger than any before.
class Mlp {
 public:
  // `device` outlives the model. There are at least two widths.
  Mlp(Device& device, std::vector<int64_t> widths);

  size_t tensors() const { return 2 * layers_.size(); }

  std::vector<InitialTensor> Initialize(uint64_t seed) const { return layers_.Initialize(seed); }

  // `batch` is not empty. Only the device can fail. `logits` is empty, or (samples, outputs).
  Result<Score> Evaluate(Weights weights, const Batch& batch, std::span<float> logits = {});
  // Also writes every element of the mean loss's gradient. `ready` hears of each tensor once, from
  // the last layer down, while the layers below are still to be differentiated.
  Result<Score> Differentiate(
      Weights weights, const Batch& batch, Gradients gradients,
      const OnGradient& ready = [](size_t) {});

 private:
  // Returns the gradient with respect to the logits.
  float* Forward(Weights weights, const Batch& batch);
  Result<Score> FinishPass(const Batch& batch);

  Device& device_;
  const std::vector<int64_t> widths_;
  LayerStack layers_;
  Scorer scorer_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_MODELS_MLP_H_
