#ifndef PAWL_TESTS_SIM_ORACLE_H_
#define PAWL_TESTS_SIM_ORACLE_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/model/plan.h"
#include "ps/checkpoint/shard_io/shard_state.h"
#include "ps/checkpoint/store/database.h"
#include "tests/sim/replica.h"
#include "tests/sim/scenario.h"
#include "tests/sim/table_oracle.h"

namespace pawl::sim {

// Workers start from one of two sets of weights, which a run must never mix.
std::vector<float> InitialWeights(const Scenario& scenario, int variant);

// The same for the bytes of the frozen tensors, by tensor. Any other has none.
using FrozenBytes = std::vector<std::vector<std::byte>>;
FrozenBytes InitialFrozenBytes(const Scenario& scenario, int variant);

// The simulated model. Its gradient depends on the weights, the samples and the task's seed, so any
// lost, repeated or misplaced update changes all that follows. Returns false for no gradient. In
// async mode it is a whole number, whatever the weights.
bool ComputeGradient(bool async, const proto::ModelSpec& model, size_t tensor,
                     std::span<const float> weights, std::span<const int64_t> samples,
                     uint64_t seed, std::span<float> gradient);

// The run without faults, or a network: one plain loop over steps and slices.
class Oracle {
 public:
  Oracle(const Scenario& scenario, int variant);

  // Null for a step that the run never reaches.
  const std::vector<float>* WeightsAt(uint64_t step) const;
  // As a worker sees them. Empty for such a step.
  std::vector<float> PulledAt(uint64_t step) const;
  const FrozenBytes& frozen() const { return frozen_; }
  // With replicas, a step has another once its evaluation has counted.
  std::string DigestAt(uint64_t step, bool evaluated = true) const;
  uint64_t last_step() const { return first_step_ + states_.size() - 1; }
  std::optional<uint64_t> best_step() const { return best_step_; }
  // Whether the run's newest checkpoint has the final weights and rows.
  bool HasFinalWeights(Storage storage) const;

  // Leaves a step on the disk as a checkpoint, and returns its digest. It has none of the tables'
  // rows.
  std::string Save(Storage storage, uint64_t step, bool evaluated = false) const;

 private:
  struct State {
    std::vector<float> weights;
    std::array<std::vector<float>, kMaxSlots> slots;
    std::vector<uint64_t> updates;  // By tensor.
    std::vector<TableOracle> tables;
    Replica replica;    // Before the step's evaluation,
    Replica evaluated;  // and after it.
  };

  // Empty if no slice under the node has a gradient.
  std::vector<float> Sum(uint64_t step, size_t tensor, uint32_t first, uint32_t count) const;
  // Returns whether the run ends at this step.
  bool Evaluate(uint64_t step);
  void Hear(uint64_t step);
  State Next(uint64_t step, bool skip) const;

  const Scenario& scenario_;
  const FrozenBytes frozen_;
  std::shared_ptr<const Plan> plan_;
  uint64_t first_step_;
  std::vector<State> states_;
  std::optional<uint64_t> best_step_;
  uint32_t since_best_ = 0;
  uint32_t plateau_ = 0;
  uint32_t decays_ = 0;
};

}  // namespace pawl::sim

#endif  // PAWL_TESTS_SIM_ORACLE_H_
