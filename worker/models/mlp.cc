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
    : device_(device), widths_(std::move(widths)) {
  CHECK_GE(widths_.size(), 2u);
  layers_.resize(layers());
}

Result<Score> Mlp::Evaluate(Weights weights, const Batch& batch, std::span<float> logits) {
  Forward(weights, batch);
  if (logits.empty()) return FinishPass();
  // The loss has overwritten the last layer's product.
  const std::span<const float> bias = weights.back();
  CHECK_EQ(logits.size(), batch.labels.size() * bias.size());
  device_.Multiply(layers_.back().Output(device_.Output(logits)));
  PAWL_ASSIGN_OR_RETURN(const Score score, FinishPass());
  for (size_t i = 0; i < logits.size(); ++i) logits[i] += bias[i % bias.size()];
  return score;
}

Result<Score> Mlp::Differentiate(Weights weights, const Batch& batch, Gradients gradients,
                                 const OnGradient& ready) {
  CHECK_EQ(gradients.size(), weights.size());
  for (size_t i = 0; i < weights.size(); ++i) CHECK_EQ(gradients[i].size(), weights[i].size());
  Backward(std::ssize(batch.labels), Forward(weights, batch), gradients, ready);
  return FinishPass();
}

float* Mlp::Forward(Weights weights, const Batch& batch) {
  const int64_t rows = std::ssize(batch.labels);
  CHECK(rows > 0 && rows <= kMaxMatrixDimension);
  CHECK_EQ(std::ssize(batch.features), rows * widths_[0]);
  CHECK_EQ(weights.size(), tensors());
  scores_.resize(2 * rows);
  float* losses = device_.Output(std::span(scores_).first(rows));
  float* hits = device_.Output(std::span(scores_).last(rows));
  const int32_t* labels = device_.Input(std::span(batch.labels));
  const float* input = device_.Input(std::span(batch.features));
  float* output = nullptr;
  for (size_t k = 0; k < layers(); ++k) {
    const int64_t in = widths_[k];
    const int64_t out = widths_[k + 1];
    CHECK(std::ssize(weights[2 * k]) == out * in && std::ssize(weights[2 * k + 1]) == out);
    layers_[k] = {rows, in, out, input, device_.Input(weights[2 * k])};
    const float* bias = device_.Input(weights[2 * k + 1]);
    output = device_.Scratch(rows * out);
    device_.Multiply(layers_[k].Output(output));
    if (k + 1 < layers()) {
      device_.BiasRelu(rows, out, bias, output);
    } else {
      device_.BiasSoftmaxCrossEntropy(rows, out, bias, labels, output, losses, hits);
    }
    input = output;
  }
  device_.Deliver(losses, nullptr);
  device_.Deliver(hits, nullptr);
  return output;
}

// `delta` (rows, out) is the gradient with respect to the current layer's output.
void Mlp::Backward(int64_t rows, float* delta, Gradients gradients, const OnGradient& ready) {
  for (size_t k = layers(); k-- > 0;) {
    const int64_t in = widths_[k];
    const int64_t out = widths_[k + 1];
    const float* relu_output = k + 1 < layers() ? layers_[k + 1].input : nullptr;
    float* bias_gradient = device_.Output(gradients[2 * k + 1]);
    device_.BiasReluBackward(rows, out, relu_output, delta, bias_gradient);
    device_.Deliver(bias_gradient, [&ready, k] { ready(2 * k + 1); });
    float* weight_gradient = device_.Output(gradients[2 * k]);
    device_.Multiply(layers_[k].WeightGradient(delta, weight_gradient));
    device_.Deliver(weight_gradient, [&ready, k] { ready(2 * k); });
    if (k == 0) break;  // The features need no gradient.
    float* below = device_.Scratch(rows * in);
    device_.Multiply(layers_[k].InputGradient(delta, below));
    delta = below;
  }
}

Result<Score> Mlp::FinishPass() {
  PAWL_RETURN_IF_ERROR(device_.Finish());
  return MeanScore(scores_);
}

}  // namespace pawl
