#ifndef PAWL_PS_COORDINATOR_FAILOVER_TWINS_H_
#define PAWL_PS_COORDINATOR_FAILOVER_TWINS_H_

#include <cstdint>
#include <vector>

#include "common/base/checked_state.h"
#include "ps/coordinator/rounds/stepper.h"

namespace pawl {

// For one generation: how far each shard's twin has come, and when a commit must wait for it.
class Twins {
 public:
  // What the references name outlives it. The first commit waits for the twins in `awaited`.
  Twins(const Timing& timing, const Roster& roster, const Stepper& stepper,
        proto::Generation generation, std::vector<Incarnation> awaited);

  // After every input. A new run's twins are not `fed` until it has a checkpoint.
  void Advance(Time now, bool fed);
  // The shards whose twins the commit must wait for.
  std::vector<uint32_t> Awaited() const;
  // Verdicts on twins that have work to do, and get nowhere.
  std::vector<Verdict> Check(Time now) const;
  // Whether the loss of the one that serves this shard would cost no step.
  bool Protects(uint32_t index) const;
  // Whether the step would outlive the coordinator's process, as far as any can.
  bool IsHeldElsewhere(uint64_t step) const;

 private:
  enum class Stage {
    kCopying,
    kCatchingUp,  // With the steps that were committed meanwhile.
    kInStep,      // No step is committed until it has the sum.
  };
  friend bool MayFollow(Stage from, Stage to) {
    return static_cast<int>(to) == static_cast<int>(from) + 1;
  }

  struct Twin {
    Incarnation id = 0;  // 0 if there is none.
    CheckedState<Stage> stage;
    // Its step and the run's, when it began to catch up.
    uint64_t own_start = 0;
    uint64_t run_start = 0;
    uint64_t progress = 0;
    Time advanced;
  };

  bool IsServing(const Member& shard) const;
  bool LacksSum(uint32_t index) const;
  bool HoldsCommit(uint32_t index) const;

  const Timing& timing_;
  const Roster& roster_;
  const Stepper& stepper_;
  const proto::Generation generation_;
  std::vector<Incarnation> awaited_;
  std::vector<Twin> twins_;  // By shard.
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_FAILOVER_TWINS_H_
