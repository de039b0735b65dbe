#include "worker/models/deep_fm.h"

#include <glog/logging.h>

#include <algorithm>
#include <iterator>

namespace pawl {
namespace {

constexpr size_t kLinearBias = 0;
constexpr size_t kLinearWeight = 1;

}  // namespace

std::vector<int64_t> DeepFm::Shape::DeepWidths() const {
  if (hidden.empty()) return {};
  std::vector<int64_t> widths = {
      IdSamples{.width = width, .fields = fields, .dim = dim}.deep_width()};
  std::ranges::copy(hidden, std::back_inserter(widths));
  widths.push_back(1);
  return widths;
}

DeepFm::DeepFm(Device& device, Shape shape)
    : device_(device),
      shape_(std::move(shape)),
      first_layer_(shape_.width > 0 ? 2 : 1),
      layers_(device, shape_.DeepWidths(), first_layer_) {
  CHECK(shape_.dim > 0 || shape_.hidden.empty());
}

std::vector<InitialTensor> DeepFm::Initialize(uint64_t seed) const {
  std::vector<InitialTensor> initial = {{"linear.bias", {1}, {0}}};
  if (const uint64_t width = shape_.width; width > 0) {
    initial.push_back({"linear.weight", {1, width}, std::vector<float>(width)});
  }
  std::ranges::move(layers_.Initialize(seed), std::back_inserter(initial));
  initial.resize(tensors());
  return initial;
}

Result<Score> DeepFm::Evaluate(Weights weights, const IdRows& rows, const Batch& batch) {
  Forward(weights, rows, batch, nullptr);
  return FinishPass(batch);
}

Result<Score> DeepFm::Differentiate(Weights weights, const IdRows& rows, const Batch& batch,
                                    Gradients gradients, IdRows& row_gradients,
                                    const OnGradient& ready) {
  CHECK_EQ(gradients.size(), weights.size());
  for (size_t i = 0; i < weights.size(); ++i) CHECK_EQ(gradients[i].size(), weights[i].size());
  row_gradients.weights.resize(rows.weights.size());
  row_gradients.embeddings.resize(rows.embeddings.size());
  const Pass pass = Forward(weights, rows, batch, OutputOrNull(row_gradients.weights));
  const IdSamples& samples = pass.samples;

  float* bias_gradient = device_.Output(gradients[kLinearBias]);
  device_.BiasReluBackward(samples.rows, 1, nullptr, pass.delta, bias_gradient);
  device_.Deliver(bias_gradient, [&ready] { ready(kLinearBias); });
  if (samples.width > 0) {
    float* weight_gradient = device_.Output(gradients[kLinearWeight]);
    device_.Multiply({.rows = 1,
                      .columns = samples.width,
                      .depth = samples.rows,
                      .a = pass.delta,
                      .b = samples.features,
                      .out = weight_gradient});
    device_.Deliver(weight_gradient, [&ready] { ready(kLinearWeight); });
  }
  const float* deep_delta =
      layers_.empty() ? nullptr : layers_.Backward(pass.delta, gradients, ready, /*to_input=*/true);
  if (!row_gradients.embeddings.empty()) {
    device_.Run(EmbedBackward{.in = samples,
                              .sums = pass.sums,
                              .delta = pass.delta,
                              .deep_delta = deep_delta,
                              .gradients = device_.Output(row_gradients.embeddings)});
  }
  return FinishPass(batch);
}

DeepFm::Pass DeepFm::Forward(Weights weights, const IdRows& rows, const Batch& batch,
                             float* id_gradients) {
  const int64_t count = std::ssize(batch.labels);
  const int64_t entries = std::ssize(batch.values);
  CHECK(count > 0 && count <= kMaxMatrixDimension);
  CHECK_EQ(weights.size(), tensors());
  CHECK_EQ(std::ssize(batch.features), count * shape_.width);
  CHECK(std::ssize(batch.starts) == count + 1 && batch.starts.back() == entries);
  // Without fields of their own, entries fill every column, or all the columns are empty lists.
  CHECK(batch.fields.empty()
            ? shape_.fields == 0 || entries == count * shape_.fields || entries == 0
            : std::ssize(batch.fields) == entries);
  for (const int32_t field : batch.fields) CHECK(field >= 0 && field < shape_.fields);
  CHECK(std::ssize(rows.weights) == entries && std::ssize(rows.embeddings) == entries * shape_.dim);
  const IdSamples samples = {
      .rows = count,
      .width = shape_.width,
      .fields = shape_.fields,
      .dim = shape_.dim,
      .features = InputOrNull(batch.features),
      .starts = device_.Input(std::span(batch.starts)),
      .values = InputOrNull(batch.values),
      .embeddings = InputOrNull(rows.embeddings),
      .entry_fields = batch.fields.empty() ? nullptr : device_.Input(std::span(batch.fields))};
  Embed embed = {.in = samples};
  if (shape_.dim > 0) {
    embed.sums = device_.Scratch(count * shape_.dim);
    embed.pairs = device_.Scratch(count * shape_.dim);
    if (!layers_.empty()) embed.deep = device_.Scratch(count * samples.deep_width());
    device_.Run(embed);
  }
  logits_.resize(count);
  const OutputLoss loss = {
      .in = samples,
      .bias = device_.Input(weights[kLinearBias]),
      .weight = shape_.width > 0 ? device_.Input(weights[kLinearWeight]) : nullptr,
      .id_weights = InputOrNull(rows.weights),
      .pairs = embed.pairs,
      .deep = layers_.empty() ? nullptr : layers_.Forward(weights, count, embed.deep),
      .scores = scorer_.Begin(device_, batch),
      .outputs = device_.Output(logits_),
      .delta = device_.Scratch(count),
      .id_gradients = id_gradients};
  device_.Run(loss);
  return {.samples = samples, .sums = embed.sums, .delta = loss.delta};
}

Result<Score> DeepFm::FinishPass(const Batch& batch) {
  PAWL_RETURN_IF_ERROR(device_.Finish());
  return scorer_.Mean(batch);
}

const float* DeepFm::InputOrNull(std::span<const float> host) {
  return host.empty() ? nullptr : device_.Input(host);
}

float* DeepFm::OutputOrNull(std::span<float> host) {
  return host.empty() ? nullptr : device_.Output(host);
}

}  // namespace pawl
