#ifndef PAWL_TESTS_SIM_REPLICA_H_
#define PAWL_TESTS_SIM_REPLICA_H_

#include <cstdint>
#include <span>
#include <vector>

#include "common/model/snapshot.h"
#include "tests/sim/scenario.h"

namespace pawl::sim {

// The simulated program's own model and update. Every sum and evaluation leaves a trace in all that
// follows, so one that is lost, repeated or out of order changes the result.
struct Replica {
  void Restore(const Snapshot& snapshot);
  Snapshot Copy() const;
  void Hear(const Scenario& scenario, uint64_t step, double score, uint64_t seed);
  // `present` is by tensor. A step that was skipped has none.
  void Update(const Scenario& scenario, uint64_t step, std::span<const float> sum,
              const std::vector<bool>& present, uint64_t seed);

  std::vector<float> weights;
  float rate = 0.1F;
  bool stop = false;
  std::vector<float> momentum;  // Empty until the first update, as an optimizer's state is.
};

}  // namespace pawl::sim

#endif  // PAWL_TESTS_SIM_REPLICA_H_
