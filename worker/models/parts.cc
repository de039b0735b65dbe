#include "worker/models/parts.h"

#include <fmt/format.h>
#include <glog/logging.h>

#include <cmath>
#include <numeric>

#include "common/base/random.h"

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

LayerStack::LayerStack(Device& device, std::span<const int64_t> widths, size_t first_tensor)
    : device_(device), first_tensor_(first_tensor) {
  for (size_t k = 0; k + 1 < widths.size(); ++k) layers_.push_back({widths[k], widths[k + 1]});
}

std::vector<InitialTensor> LayerStack::Initialize(uint64_t seed) const {
  seed = DeriveSeed(seed, kInitialWeightsStream);
  std::vector<InitialTensor> tensors;
  for (size_t k = 0; k < size(); ++k) {
    const uint64_t in = layers_[k].in;
    const uint64_t out = layers_[k].out;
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

float* LayerStack::Forward(Weights weights, int64_t rows, const float* input) {
  rows_ = rows;
  float* output = nullptr;
  for (size_t k = 0; k < size(); ++k) {
    Layer& layer = layers_[k];
    const size_t tensor = first_tensor_ + 2 * k;
    const bool hidden = k + 1 < size();
    CHECK_EQ(std::ssize(weights[tensor]), layer.out * layer.in);
    CHECK(!hidden || std::ssize(weights[tensor + 1]) == layer.out);
    layer.input = k == 0 ? input : output;
    layer.weight = device_.Input(weights[tensor]);
    const float* bias = hidden ? device_.Input(weights[tensor + 1]) : nullptr;
    output = device_.Scratch(rows * layer.out);
    Multiply(k, output);
    if (hidden) device_.BiasRelu(rows, layer.out, bias, output);
  }
  return output;
}

void LayerStack::Multiply(size_t k, float* output) {
  const auto [in, out, input, weight] = layers_[k];
  device_.Multiply({.rows = rows_,
                    .columns = out,
                    .depth = in,
                    .a = input,
                    .b = weight,
                    .b_transposed = true,
                    .out = output});
}

// `delta` (rows, out) is the gradient with respect to the current layer's output.
const float* LayerStack::Backward(float* delta, Gradients gradients, const OnGradient& ready,
                                  bool to_input) {
  for (size_t k = size(); k-- > 0;) {
    const auto [in, out, input, weight] = layers_[k];
    const size_t tensor = first_tensor_ + 2 * k;
    if (k + 1 < size()) {
      float* bias_gradient = device_.Output(gradients[tensor + 1]);
      device_.BiasReluBackward(rows_, out, layers_[k + 1].input, delta, bias_gradient);
      device_.Deliver(bias_gradient, [&ready, tensor] { ready(tensor + 1); });
    }
    float* weight_gradient = device_.Output(gradients[tensor]);
    device_.Multiply({.rows = out,
                      .columns = in,
                      .depth = rows_,
                      .a = delta,
                      .a_transposed = true,
                      .b = input,
                      .out = weight_gradient});
    device_.Deliver(weight_gradient, [&ready, tensor] { ready(tensor); });
    if (k == 0 && !to_input) return nullptr;
    float* below = device_.Scratch(rows_ * in);
    device_.Multiply(
        {.rows = rows_, .columns = in, .depth = out, .a = delta, .b = weight, .out = below});
    delta = below;
  }
  return delta;
}

double TotalWeight(const Batch& batch) {
  return SliceWeight(batch).value_or(static_cast<double>(batch.labels.size()));
}

std::optional<double> SliceWeight(const Batch& batch) {
  if (batch.weights.empty()) return std::nullopt;
  return std::accumulate(batch.weights.begin(), batch.weights.end(), 0.0);
}

RowScores Scorer::Begin(Device& device, const Batch& batch) {
  const size_t rows = batch.labels.size();
  CHECK(batch.targets.empty() || batch.targets.size() == rows);
  CHECK(batch.weights.empty() || batch.weights.size() == rows);
  losses_.resize(rows);
  hits_.resize(rows);
  RowScores scores = {.labels = device.Input(std::span(batch.labels)),
                      .losses = device.Output(losses_),
                      .hits = device.Output(hits_)};
  if (!batch.targets.empty()) scores.targets = device.Input(std::span(batch.targets));
  if (const std::optional<double> total = SliceWeight(batch)) {
    shares_.clear();
    for (const float weight : batch.weights) {
      shares_.push_back(weight == 0 ? 0 : static_cast<float>(weight / *total));
    }
    scores.shares = device.Input(std::span<const float>(shares_));
  }
  return scores;
}

Score Scorer::Mean(const Batch& batch) const {
  const double total = TotalWeight(batch);
  if (total == 0) return {};
  Score sums;
  for (size_t i = 0; i < losses_.size(); ++i) {
    const double weight = batch.weights.empty() ? 1 : batch.weights[i];
    if (weight == 0) continue;
    sums.loss += weight * losses_[i];
    sums.accuracy += weight * hits_[i];
  }
  return {.loss = sums.loss / total, .accuracy = sums.accuracy / total};
}

}  // namespace pawl
