#ifndef PAWL_PS_COORDINATOR_RECOVERY_H_
#define PAWL_PS_COORDINATOR_RECOVERY_H_

#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "common/base/checked_state.h"
#include "ps/coordinator/failover/survivors.h"
#include "ps/coordinator/members/admission.h"
#include "ps/coordinator/members/orders.h"
#include "ps/coordinator/members/roster.h"
#include "ps/coordinator/saving/saver.h"

namespace pawl {

enum class RecoveryPhase {
  kFinding,    // The checkpoint to start from.
  kGathering,  // Every shard, and a worker to declare the model.
  kLoading,
  kRunning,
};
constexpr bool MayFollow(RecoveryPhase from, RecoveryPhase to) {
  return to <= RecoveryPhase::kGathering || static_cast<int>(to) == static_cast<int>(from) + 1;
}

// Takes the run to a generation whose shards are all at one step: the latest that living members
// hold, or else that of a checkpoint on the disk.
class Recovery {
 public:
  enum class Gathering { kPending, kNeedsCheckpoint, kDone };
  enum class Load { kPending, kNeedsInitialWeights, kDone };

  // What the references name outlives it.
  Recovery(Outbox& outbox, const Timing& timing, Incarnation coordinator, Roster& roster,
           const Orders& orders, Admission& admission, Saver& saver)
      : outbox_(outbox),
        timing_(timing),
        coordinator_(coordinator),
        roster_(roster),
        orders_(orders),
        admission_(admission),
        saver_(saver) {}

  RecoveryPhase phase() const { return phase_; }
  bool in_generation() const { return phase_ >= RecoveryPhase::kLoading; }
  bool InGeneration(const Member& member) const {
    return in_generation() && SameGeneration(member.generation, generation_);
  }
  Time load_began() const { return load_began_; }
  const proto::Generation& generation() const { return generation_; }
  // Where the generation starts, or is expected to.
  uint64_t first_step() const;
  TrainState first_state() const;
  // Null if it starts from the checkpoint, or afresh.
  const LivingStart* living() const { return living_ ? &*living_ : nullptr; }
  // Null unless the run can fail over, and has a checkpoint.
  const proto::Standpoint* standpoint() const {
    return standpoint_ && standpoint_->has_state() ? &*standpoint_ : nullptr;
  }
  // After every input while the generation runs. Returns whether the standpoint has moved.
  bool Follow(const Stepper& stepper);
  // The twins that hold the first step, or that can be given it with no step at stake.
  const std::vector<Incarnation>& first_twins() const { return first_twins_; }
  // Whether shards may hold steps that no checkpoint has.
  bool HasStepsAtStake() const;
  // The files that the run had begun after its first `count`, before it went back to a checkpoint.
  std::vector<proto::DataFile> FilesAfter(uint64_t count) const;
  uint64_t number() const { return number_; }

  // Until a start has been adopted, checkpoints with more steps are to be removed.
  void TrustOnly(uint64_t steps) { trusted_steps_ = steps; }
  std::optional<uint64_t> trusted_steps() const { return trusted_steps_; }

  uint64_t rollbacks() const { return rollbacks_; }

  // The next generation starts from the checkpoint, whatever living members hold.
  void GiveUpSteps();
  // For the events of the next generation.
  void NoteLoss(uint32_t shard) { lost_shards_.insert(shard); }

  // Ends the generation. Each of the next three then leaves one phase for the next, if it can.
  // `with_twins` leaves out the search for a checkpoint, until that is needed.
  void Begin(bool with_twins = false);
  Status Adopt(const RunStore::Start& start);
  Gathering TryBeginGeneration(Time now);
  Load CheckLoad();

  void Describe(const Member& member, proto::Order& order) const;

 private:
  Survivors MakeSurvivors() const;
  // Whether more may yet be heard that is worth the wait.
  bool AwaitsMembers(Duration waited) const;
  void WarnOfFirstGeneration() const;
  void ChooseRoles();
  void BeginGeneration(Time now);

  Outbox& outbox_;
  const Timing& timing_;
  const Incarnation coordinator_;
  Roster& roster_;
  const Orders& orders_;
  Admission& admission_;
  Saver& saver_;
  CheckedState<RecoveryPhase> phase_;
  uint64_t number_ = 0;
  std::optional<uint64_t> trusted_steps_;
  proto::RunRecord record_;
  std::optional<Path> continued_;
  std::vector<proto::DataFile> continued_files_;
  proto::Generation generation_;
  proto::Setup setup_;
  Time load_began_;

  bool succeeds_ = false;               // A coordinator that died, and until the first generation.
  bool knows_checkpoint_ = false;       // It was looked for in this recovery.
  uint64_t last_order_ = 0;             // Before this recovery.
  std::optional<Time> complete_since_;  // When there was a plan, and one of each shard.
  uint64_t rollbacks_ = 0;
  std::string plan_hash_;
  std::optional<proto::Standpoint> standpoint_;
  std::optional<LivingStart> living_;
  std::vector<Incarnation> first_twins_;
  std::set<uint32_t> lost_shards_;
};

void EmitFailover(Outbox& outbox, uint32_t shard, uint64_t step);

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_RECOVERY_H_
