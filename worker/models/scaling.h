#ifndef PAWL_WORKER_MODELS_SCALING_H_
#define PAWL_WORKER_MODELS_SCALING_H_

#include <span>
#include <vector>

#include "proto/job.pb.h"
#include "worker/data/samples/moments.h"
#include "worker/models/parts.h"

namespace pawl {

// data.numeric_transform. Its statistics are tensors of the model, so whoever has the weights
// scales as training did. They are exact buffers, which train.weight_dtype does not round.
class Scaling {
 public:
  explicit Scaling(const proto::DataSettings& data);

  size_t tensors() const { return width_ > 0 && transform_ == kStandardize ? 2 : 0; }

  // numeric.mean and numeric.std, if it standardizes. `moments` has one for each column.
  std::vector<InitialTensor> Initialize(std::span<const Moments> moments) const;

  // A missing value becomes 0. `statistics` are this class's own tensors.
  void Apply(Weights statistics, std::span<float> features);

 private:
  static constexpr auto kStandardize = proto::DataSettings::STANDARDIZE;

  size_t width_;
  proto::DataSettings::NumericTransform transform_;
  std::vector<float> means_;
  std::vector<float> deviations_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_MODELS_SCALING_H_
