#ifndef PAWL_PS_COORDINATOR_RECOVERY_H_
#define PAWL_PS_COORDINATOR_RECOVERY_H_

#include <cstdint>
#include <optional>

#include "common/base/checked_state.h"
#include "ps/coordinator/members/admission.h"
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
  return to == RecoveryPhase::kFinding || static_cast<int>(to) == static_cast<int>(from) + 1;
}

// Takes the run from a checkpoint on the disk to a generation whose shards have all loaded it.
class Recovery {
 public:
  enum class Load { kPending, kNeedsInitialWeights, kDone };

  // What the references name outlives it.
  Recovery(Outbox& outbox, Incarnation coordinator, const Roster& roster, Admission& admission,
           Saver& saver)
      : outbox_(outbox),
        coordinator_(coordinator),
        roster_(roster),
        admission_(admission),
        saver_(saver) {}

  RecoveryPhase phase() const { return phase_; }
  bool in_generation() const { return phase_ >= RecoveryPhase::kLoading; }
  bool InGeneration(const Member& member) const {
    return in_generation() && SameGeneration(member.generation, generation_);
  }
  Time load_began() const { return load_began_; }
  // Of a run that has no checkpoint yet.
  TrainState first_state() const { return {.files = continued_files_}; }
  // The files that the run had begun after its first `count`, before it went back to a checkpoint.
  std::vector<proto::DataFile> FilesAfter(uint64_t count) const;
  uint64_t number() const { return number_; }

  // Until a start has been adopted, checkpoints with more steps are to be removed.
  void TrustOnly(uint64_t steps) { trusted_steps_ = steps; }
  std::optional<uint64_t> trusted_steps() const { return trusted_steps_; }

  // Ends the generation. Each of the next three then leaves one phase for the next, if it can.
  void Begin();
  Status Adopt(const RunStore::Start& start);
  bool TryBeginGeneration(Time now);
  Load CheckLoad();

  void Describe(const Member& member, proto::Order& order) const;

 private:
  Outbox& outbox_;
  const Incarnation coordinator_;
  const Roster& roster_;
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
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_RECOVERY_H_
