#ifndef PAWL_WORKER_MODELS_BUILT_IN_H_
#define PAWL_WORKER_MODELS_BUILT_IN_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/device/device.h"
#include "common/job/job.h"
#include "common/math/evaluation.h"
#include "worker/models/deep_fm.h"
#include "worker/models/mlp.h"
#include "worker/models/scaling.h"

namespace pawl {

struct IdTable {
  std::string name;
  uint32_t dim = 0;
  double init_scale = 0;
};

// As the client's calls. `table` indexes BuiltInModel::tables.
using LookUpRows =
    std::function<Status(size_t table, std::span<const int64_t> ids, std::span<float> rows)>;
using AddRowGradients = std::function<void(size_t table, std::span<const int64_t> ids,
                                           std::span<const float> gradients)>;

// Whether the job's model is linear layers alone, with any number of classes and no ids.
inline bool IsMlp(const proto::Job& job) {
  return job.data().format() == proto::DataSettings::IDX ||
         job.model().kind() == proto::ModelSettings::MLP;
}

inline bool IsRegression(const proto::Job& job) {
  return job.model().loss() == proto::ModelSettings::MSE;
}

// Whether the job's samples are numbered ids with values, and have no columns.
inline bool HasIndexedIds(const proto::DataSettings& data) {
  return data.format() == proto::DataSettings::LIBSVM ||
         data.format() == proto::DataSettings::LIBFFM;
}

// The model that a job names, with the scaling of its features and its sparse tables.
class BuiltInModel {
 public:
  // `device` outlives the model. The job's columns have no patterns, and a regression ignores
  // `classes`. kBadInput if the model is too large.
  static Result<std::unique_ptr<BuiltInModel>> Make(Device& device, const LoadedJob& job,
                                                    int64_t width, int64_t classes);

  // The trained ones come first, and then the scaling's.
  size_t tensors() const { return trained_tensors() + scaling_.tensors(); }
  size_t trained_tensors() const { return mlp_ ? mlp_->tensors() : deep_fm_->tensors(); }
  const std::vector<IdTable>& tables() const { return tables_; }
  std::vector<InitialTensor> Initialize(uint64_t seed, std::span<const Moments> moments) const;

  // Each of these scales the batch's features in place.
  Result<Score> Differentiate(Weights weights, const LookUpRows& look_up, Batch& batch,
                              Gradients gradients, const OnGradient& ready,
                              const AddRowGradients& add);
  // A slice's part of the evaluation. See report.h.
  Result<SliceReport> Evaluate(Weights weights, const LookUpRows& look_up, Batch& batch);
  // For each sample: a regression's value, with two classes the probability of class 1, and else
  // the likeliest class.
  Result<std::vector<double>> Predict(Weights weights, const LookUpRows& look_up, Batch& batch);

 private:
  BuiltInModel(const proto::DataSettings& data, int64_t outputs)
      : outputs_(outputs), scaling_(data) {}

  bool regression() const { return outputs_ == 1; }
  // Unless there are more than two classes, it sets logits.
  Result<Score> Forward(Weights weights, const LookUpRows& look_up, Batch& batch);
  // (samples): the log of the odds of class 1, or a regression's value.
  std::span<const float> logits() const { return mlp_ ? logits_ : deep_fm_->logits(); }
  // Scales the batch and looks up its rows. Returns the trained tensors.
  Result<Weights> Prepare(Weights weights, const LookUpRows& look_up, Batch& batch);

  const int64_t outputs_;  // The classes, or 1 for a regression.
  Scaling scaling_;
  // One of the two.
  std::unique_ptr<Mlp> mlp_;
  std::unique_ptr<DeepFm> deep_fm_;
  std::vector<IdTable> tables_;
  IdRows rows_;
  IdRows row_gradients_;
  std::vector<float> logits_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_MODELS_BUILT_IN_H_
