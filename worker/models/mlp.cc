#include "worker/models/mlp.h"

#include <glog/logging.h>

#include "common/base/limits.h"

namespace pawl {

Result<std::vector<int64_t>> LayerWidths(const LoadedJob& job, int64_t features, int64_t classes) {
  const proto::ModelSettings& model = job.settings.model();
  std::vector<int64_t> widths = {features};
  if (model.kind() == proto::ModelSettings::MLP) {
    widths.insert(widths.end(), model.hidden().begin(), model.hidden().end());
  }
  widths.push_back(classes);
  uint64_t elements = 0;
  for (size_t k = 0; k + 1 < widths.size(); ++k) {
    elements += (widths[k] + 1) * widths[k + 1];
    if (elements > kMaxModelElements) {
      return Status::BadInput(
          fmt::format("{}: with {} features and {} classes the model has more than {} values",
                      job.Where(widths.size() > 2 ? "model.hidden" : "model.kind"), features,
                      classes, kMaxModelElements));
    }
  }
  return widths;
}

Mlp::Mlp(Device& device, std::vector<int64_t> widths)
    : device_(device), widths_(std::move(widths)), layers_(device, widths_, 0) {
  CHECK_GE(widths_.size(), 2u);
}

Result<Score> Mlp::Evaluate(Weights weights, const Batch& batch, std::span<float> logits) {
  Forward(weights, batch);
  if (logits.empty()) return FinishPass(batch);
  // The loss may have overwritten the last layer's product.
  const std::span<const float> bias = weights.back();
  CHECK_EQ(logits.size(), batch.labels.size() * bias.size());
  layers_.Multiply(layers_.size() - 1, device_.Output(logits));
  PAWL_ASSIGN_OR_RETURN(const Score score, FinishPass(batch));
  for (size_t i = 0; i < logits.size(); ++i) logits[i] += bias[i % bias.size()];
  return score;
}

Result<Score> Mlp::Differentiate(Weights weights, const Batch& batch, Gradients gradients,
                                 const OnGradient& ready) {
  CHECK_EQ(gradients.size(), weights.size());
  for (size_t i = 0; i < weights.size(); ++i) CHECK_EQ(gradients[i].size(), weights[i].size());
  float* delta = Forward(weights, batch);
  float* bias_gradient = device_.Output(gradients.back());
  device_.BiasReluBackward(std::ssize(batch.labels), widths_.back(), nullptr, delta, bias_gradient);
  device_.Deliver(bias_gradient, [&ready, last = tensors() - 1] { ready(last); });
  layers_.Backward(delta, gradients, ready, /*to_input=*/false);
  return FinishPass(batch);
}

float* Mlp::Forward(Weights weights, const Batch& batch) {
  const int64_t rows = std::ssize(batch.labels);
  CHECK(rows > 0 && rows <= kMaxMatrixDimension);
  CHECK_EQ(std::ssize(batch.features), rows * widths_[0]);
  CHECK_EQ(weights.size(), tensors());
  CHECK_EQ(std::ssize(weights.back()), widths_.back());
  const RowScores scores = scorer_.Begin(device_, batch);
  const float* bias = device_.Input(weights.back());
  float* output = layers_.Forward(weights, rows, device_.Input(std::span(batch.features)));
  float* delta = output;
  if (scores.targets != nullptr) {
    CHECK_EQ(widths_.back(), 1);
    delta = device_.Scratch(rows);
    device_.Run(OutputLoss{.in = {.rows = rows},
                           .bias = bias,
                           .deep = output,
                           .scores = scores,
                           .outputs = output,
                           .delta = delta});
  } else {
    device_.BiasSoftmaxCrossEntropy(rows, widths_.back(), bias, scores.labels, output,
                                    scores.losses, scores.hits);
    if (scores.shares != nullptr)
      device_.Run(WeighRows{rows, widths_.back(), scores.shares, delta});
  }
  device_.Deliver(scores.losses, nullptr);
  device_.Deliver(scores.hits, nullptr);
  return delta;
}

Result<Score> Mlp::FinishPass(const Batch& batch) {
  PAWL_RETURN_IF_ERROR(device_.Finish());
  return scorer_.Mean(batch);
}

}  // namespace pawl
