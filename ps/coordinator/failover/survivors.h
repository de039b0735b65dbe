#ifndef PAWL_PS_COORDINATOR_FAILOVER_SURVIVORS_H_
#define PAWL_PS_COORDINATOR_FAILOVER_SURVIVORS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "ps/coordinator/failover/standpoints.h"

namespace pawl {

// Where a generation starts, if not from the checkpoint.
struct LivingStart {
  proto::Standpoint standpoint;
  TrainState state;
  // Otherwise the replicas alone have the step, and the shards load the checkpoint.
  bool shards_hold_it = false;
  uint64_t oldest_step = 0;  // From which a replica can come to it.
};

// Whether the worker's replica can go on in a generation that starts there.
bool CanGoOn(const proto::KeptReplica& kept, const LivingStart& start);

// Between two generations: what the members have left of the last one.
class Survivors {
 public:
  struct Terms {
    std::string plan_hash;
    uint64_t rollbacks = 0;
    uint64_t last_order = 0;  // Of that generation. Only a member that has seen a later one counts.
    const proto::Standpoint* own = nullptr;  // The coordinator's, unless it is a successor.
  };

  // What the references name outlives it. `saved` is the state of the newest checkpoint.
  Survivors(const Roster& roster, const Plan& plan, const TrainState& saved, Terms terms)
      : roster_(roster), plan_(plan), saved_(saved), terms_(std::move(terms)) {}

  // Whether the member has said what it has left, which then stays as it is.
  bool HasTold(const Member& member) const {
    return member.order_sequence > terms_.last_order && !member.generation.has_counter();
  }
  bool CanReach(const Member* shard, const proto::Standpoint& standpoint) const;
  // The furthest that the members have told of so far.
  std::optional<LivingStart> Find() const;
  // Whether some of the workers of the latest step may have yet to come. One that has come back
  // from an earlier generation stands for none of them.
  bool MayLackWorkers() const;

 private:
  bool IsOfThisRun(const proto::Standpoint& standpoint) const;
  std::optional<LivingStart> StartAt(const proto::Standpoint* standpoint) const;
  // Null if none has a standpoint of this run.
  const proto::Standpoint* FurthestOfShards() const;
  const proto::Standpoint* FurthestOfWorkers() const;
  // Nothing unless every shard has a holder that can reach it.
  std::optional<LivingStart> FromShards(const proto::Standpoint* standpoint) const;

  const Roster& roster_;
  const Plan& plan_;
  const TrainState& saved_;
  const Terms terms_;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_FAILOVER_SURVIVORS_H_
