#ifndef PAWL_TESTS_UNIT_WORKER_DEEP_FM_PROBLEM_H_
#define PAWL_TESTS_UNIT_WORKER_DEEP_FM_PROBLEM_H_

#include <vector>

#include "tests/unit/worker/mlp_problem.h"
#include "worker/device/host/host_device.h"
#include "worker/models/deep_fm.h"

namespace pawl {

// With and without each part: features, fields, embeddings and layers.
inline std::vector<DeepFm::Shape> DeepFmShapes() {
  return {{.width = 3, .fields = 2},
          {},
          {.fields = 3, .dim = 2},
          {.width = 2, .fields = 3, .dim = 4, .hidden = {5, 3}},
          {.dim = 3, .hidden = {4}}};
}

// Random weights, rows and samples for a DeepFm, on any device.
struct DeepFmProblem {
  // Without fields, samples have up to `most_entries`.
  DeepFmProblem(DeepFm::Shape model_shape, int64_t samples, uint64_t most_entries = 4)
      : shape(std::move(model_shape)) {
    Random random(samples);
    const auto values = [&](size_t count) {
      std::vector<float> result(count);
      for (float& value : result) value = 2 * random.Uniform() - 1;
      return result;
    };
    HostDevice device;
    for (const InitialTensor& tensor : DeepFm(device, shape).Initialize(0)) {
      weights.push_back(values(tensor.values.size()));
    }
    for (int64_t i = 0; i < samples; ++i) {
      batch.labels.push_back(random.Below(2));
      batch.starts.push_back(batch.starts.back() +
                             (shape.fields > 0 ? shape.fields : random.Below(most_entries + 1)));
    }
    batch.features = values(samples * shape.width);
    batch.values = values(batch.starts.back());
    weights.push_back(values(batch.values.size()));
    weights.push_back(values(batch.values.size() * shape.dim));
  }

  // Makes every field a list of up to `most_ids`.
  DeepFmProblem WithLists(uint64_t most_ids = 3) const {
    DeepFmProblem problem = *this;
    if (shape.fields == 0) return problem;
    Random random(3);
    Batch& lists = problem.batch;
    lists.starts = {0};
    lists.values.clear();
    for (size_t i = 0; i < lists.labels.size(); ++i) {
      for (int32_t field = 0; field < shape.fields; ++field) {
        const uint64_t ids = random.Below(most_ids + 1);
        lists.fields.insert(lists.fields.end(), ids, field);
        lists.values.insert(lists.values.end(), ids, 1.0f / std::max<uint64_t>(ids, 1));
      }
      lists.starts.push_back(std::ssize(lists.values));
    }
    problem.weights.end()[-2].resize(lists.values.size());
    problem.weights.back().resize(lists.values.size() * shape.dim);
    for (std::vector<float>& rows : std::span(problem.weights).last(2)) {
      for (float& value : rows) value = 2 * random.Uniform() - 1;
    }
    return problem;
  }

  // The gradients are in the order of `weights`, and start as NaN.
  Result<MlpProblem::Answer> Solve(Device& device) const {
    TensorValues gradients;
    for (const auto& tensor : weights) gradients.emplace_back(tensor.size(), NAN);
    const std::vector<std::span<const float>> inputs(weights.begin(), weights.end() - 2);
    const std::vector<std::span<float>> outputs(gradients.begin(), gradients.end() - 2);
    IdRows rows = {gradients.end()[-2], gradients.back()};
    PAWL_ASSIGN_OR_RETURN(
        const Score score,
        DeepFm(device, shape)
            .Differentiate(inputs, {weights.end()[-2], weights.back()}, batch, outputs, rows));
    gradients.end()[-2] = rows.weights;
    gradients.back() = rows.embeddings;
    return MlpProblem::Answer{score, std::move(gradients)};
  }

  DeepFm::Shape shape;
  TensorValues weights;  // The tensors, then the entries' weights, then their embeddings.
  Batch batch;
};

}  // namespace pawl

#endif  // PAWL_TESTS_UNIT_WORKER_DEEP_FM_PROBLEM_H_
