#include "tests/sim/replica.h"

#include <algorithm>
#include <cmath>

namespace pawl::sim {

void Replica::Restore(const Snapshot& snapshot) {
  weights.assign(snapshot.weights.values().begin(), snapshot.weights.values().end());
  if (snapshot.state_bytes == 0) return;
  const std::span<const float> state = snapshot.state.values();
  rate = state[0];
  stop = state[1] != 0;
  momentum.assign(state.begin() + 2, state.end());
}

Snapshot Replica::Copy() const {
  Snapshot snapshot = Snapshot::Allocate(weights.size(), (2 + momentum.size()) * sizeof(float));
  std::ranges::copy(weights, snapshot.weights.mutable_values().begin());
  const std::span<float> state = snapshot.state.mutable_values();
  state[0] = rate;
  state[1] = stop ? 1 : 0;
  std::ranges::copy(momentum, state.begin() + 2);
  return snapshot;
}

void Replica::Hear(const Scenario& scenario, uint64_t step, double score, uint64_t seed) {
  rate *= 0.9F + static_cast<float>(std::round(score) + static_cast<double>(seed % 3)) / 100;
  stop = stop || (scenario.early_end == Scenario::EarlyEnd::kStopInEvaluation &&
                  step >= scenario.early_step);
}

void Replica::Update(const Scenario& scenario, uint64_t step, std::span<const float> sum,
                     const std::vector<bool>& present, uint64_t seed) {
  momentum.resize(weights.size() + scenario.ballast);
  momentum.back() += static_cast<float>(seed % 5) / 64;
  const Layout layout(scenario.model, 1);
  for (const Chunk& chunk : layout.chunks()) {
    if (!present[chunk.tensor]) continue;
    const proto::TensorSpec& tensor = scenario.model.tensors(static_cast<int>(chunk.tensor));
    for (uint64_t i = chunk.offset; i < chunk.offset + chunk.size; ++i) {
      momentum[i] = momentum[i] / 2 + sum[i];
      weights[i] = tensor.has_dtype()
                       ? sum[i]
                       : weights[i] - (tensor.buffer() ? sum[i] : rate * momentum[i]);
    }
  }
  stop = stop || (scenario.early_end == Scenario::EarlyEnd::kStopInUpdate &&
                  step + 1 >= scenario.early_step);
}

}  // namespace pawl::sim
