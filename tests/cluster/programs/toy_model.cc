#include "tests/cluster/programs/toy_model.h"

#include <algorithm>
#include <sstream>

namespace pawl::testing {
namespace {

constexpr std::string_view kTally = "tally";

// In [-1, 1), with a period that no chunk size divides.
float Ripple(uint64_t position) { return static_cast<float>(position * 37 % 1021) / 512 - 1; }

}  // namespace

void ToyModel::AddTensor(const std::string& description) {
  Tensor& tensor = tensors_.emplace_back();
  std::istringstream parts(description);
  std::getline(parts, tensor.name, ':');
  uint64_t size = 1;
  for (std::string extent; std::getline(parts, extent, 'x');) {
    size *= tensor.shape.emplace_back(std::stoull(extent));
  }
  std::vector<float>& values = initial_.emplace_back(size);
  for (uint64_t i = 0; i < size && tensor.name != kTally; ++i) values[i] = Ripple(3 * i + 1);
  tensor.initial = values;
}

double ToyModel::Differentiate(size_t tensor, const Task& task, std::span<const float> weights,
                               std::span<float> gradient) const {
  const auto samples = static_cast<float>(task.indices.size());
  if (tensors_[tensor].name == kTally) {
    std::ranges::fill(gradient, 0.0F);
    for (const int64_t index : task.indices) gradient[index] = -1 / samples;
    return 0;
  }
  float scale = Ripple(task.seed) / 8;
  for (const int64_t index : task.indices) scale += Ripple(index) / samples;
  for (size_t i = 0; i < weights.size(); ++i) gradient[i] = weights[i] - scale * Ripple(i + tensor);
  return static_cast<double>(gradient.front()) * gradient.front() / 2;
}

}  // namespace pawl::testing
