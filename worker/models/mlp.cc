#include "worker/models/mlp.h"

#include <glog/logging.h>

#include <cmath>
#include <numeric>

#include "common/limits.h"
#include "common/random.h"

namespace pawl {
namespace {

// Keeps initial weights apart from other uses of run.seed. It spells "weights".
constexpr uint64_t kInitialWeightsStream = 0x77656967687473;

std::vector<float> UniformValues(uint64_t count, double bound, uint64_t seed) {
  Random random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>((2 * random.Uniform() - 1) * bound);
  return values;
}

}  // namespace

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

std::vector<InitialTensor> Mlp::Initialize(uint64_t seed) const {
  seed = DeriveSeed(seed, kInitialWeightsStream);
  std::vector<InitialTensor> tensors;
  for (size_t k = 0; k < layers(); ++k) {
    const uint64_t in = widths_[k];
    const uint64_t out = widths_[k + 1];
    const double bound = 1 / std::sqrt(static_cast<double>(in));
    tensors.push_back({fmt::format("layers.{}.weight", k),
                       {out, in},
                       UniformValues(out * in, bound, DeriveSeed(seed, 2 * k))});
    tensors.push_back({fmt::format("layers.{}.bias", k),
                       {out},
                       UniformValues(out, bound, DeriveSeed(seed, 2 * k + 1))});
  }
  return tensors;
}

Result<Score> Mlp::Evaluate(Weights weights, const Batch& batch) {
  Forward(weights, batch);
  return FinishPass();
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
    layers_[k] = {.input = input, .weight = device_.Input(weights[2 * k])};
    const float* bias = device_.Input(weights[2 * k + 1]);
    output = device_.Scratch(rows * out);
    device_.Multiply({.rows = rows,
                      .columns = out,
                      .depth = in,
                      .a = input,
                      .b = layers_[k].weight,
                      .b_transposed = true,
                      .out = output});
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
    device_.Multiply({.rows = out,
                      .columns = in,
                      .depth = rows,
                      .a = delta,
                      .a_transposed = true,
                      .b = layers_[k].input,
                      .out = weight_gradient});
    device_.Deliver(weight_gradient, [&ready, k] { ready(2 * k); });
    if (k == 0) break;  // The features need no gradient.
    float* below = device_.Scratch(rows * in);
    device_.Multiply({.rows = rows,
                      .columns = in,
                      .depth = out,
                      .a = delta,
                      .b = layers_[k].weight,
                      .out = below});
    delta = below;
  }
}

Result<Score> Mlp::FinishPass() {
  PAWL_RETURN_IF_ERROR(device_.Finish());
  const int64_t rows = std::ssize(scores_) / 2;
  const auto middle = scores_.begin() + rows;
  return Score{.loss = std::accumulate(scores_.begin(), middle, 0.0) / rows,
               .accuracy = std::accumulate(middle, scores_.end(), 0.0) / rows};
}

}  // namespace pawl
