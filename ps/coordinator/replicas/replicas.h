#ifndef PAWL_PS_COORDINATOR_REPLICAS_REPLICAS_H_
#define PAWL_PS_COORDINATOR_REPLICAS_REPLICAS_H_

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ps/coordinator/failover/survivors.h"
#include "ps/coordinator/members/orders.h"
#include "ps/coordinator/replicas/snapshot_round.h"
#include "ps/coordinator/rounds/stepper.h"
#include "ps/coordinator/saving/saver.h"

namespace pawl {

// For one generation of a run whose workers have their own update: how far each replica has come,
// who must start again from a snapshot, and the taking of snapshots, for them and for saves.
class Replicas final : public SaveSource {
 public:
  // What the references name outlives it. In a new run the shards have only weights, and `founder`
  // is the worker that gave them. With `living` they have no snapshot, and workers go on with the
  // replicas that they have kept.
  Replicas(Time now, Outbox& outbox, const Timing& timing, const Roster& roster, Orders& orders,
           TaskBoard& board, const Plan& plan, const Stepper& stepper,
           std::optional<Incarnation> founder, const LivingStart* living);

  void AddWorker(Time now, Incarnation worker);
  void RemoveWorker(Incarnation worker);
  // For a worker that is in this generation.
  void OnReport(Time now, Incarnation worker, const proto::WorkerReport& report);
  // After every input, and after a commit.
  void Advance(Time now);
  // Verdicts on replicas that are stuck with no task, and so with no task's deadline.
  std::vector<Verdict> Check(Time now) const;

  bool prepared() const;
  bool Prepare() override;
  // Whether the step must not be committed yet: a snapshot is being taken for a save, or a replica
  // that is joining would lose a sum that it needs.
  bool Holds(Time now) const;
  // What that is, as a phrase that follows "waiting for". Empty if the run waits for neither.
  std::string WaitingFor(Time now) const;

  // Whether that worker has a duty to do, and no replica is through with its own.
  bool HoldsAllUp(Incarnation worker) const;
  // Whether any worker has a replica, or is getting one.
  bool any() const { return count() > 0; }
  // Whether no replica could reach the run's step any more. The run must then roll back.
  bool lost() const { return !any() && !IsInReach(snapshot_); }
  // Whether a replica has applied all steps before this one.
  bool HasReached(uint64_t step) const;
  bool stop_requested() const { return stop_requested_; }
  // When a snapshot was last on its way, or waiting for a task, which has its own deadline.
  Time advanced() const { return std::max(advanced_, task_in_the_way_); }

  // `standpoint` is null unless the replicas are to keep the run's.
  void Describe(Incarnation worker, const proto::Standpoint* standpoint, proto::Order& order) const;
  void Describe(proto::ShardOrder& order) const;

 private:
  enum class Stage {
    kLacking,     // It has no replica that counts.
    kRestoring,   // From the shards' snapshot.
    kCatchingUp,  // Until it is first at the run's step.
    kFollowing,
  };
  friend bool MayFollow(Stage from, Stage to) {
    return to == Stage::kLacking || static_cast<int>(to) == static_cast<int>(from) + 1;
  }

  struct Replica {
    CheckedState<Stage> stage;
    proto::ReplicaOrder::Restore restore;  // The latest.
    Moment moment;                         // Or the one that it is restoring.
    std::optional<Time> reported;          // Since its program began its loop.
    Time advanced;
    Time worked;  // When it last had a task that the run wanted.
    Time idle;    // When its deadline last stood still.
    bool has_updated = false;
    bool warm = false;     // It has made up for the slow start of its first task.
    bool awaited = false;  // The run stands until it has caught up.
    int falls = 0;         // Out of reach of the kept sums.
    Time began;            // Its latest restore.
    Duration cost{};       // Of that, with the snapshot and the catching up.
    Time next_snapshot;    // Before then, none is taken for its sake.
  };
  struct Stored {
    uint64_t id = 0;
    Moment moment;
  };
  struct Upload {
    Incarnation worker = 0;
    Duration patience{};
  };

  Moment moment() const { return stepper_.state().moment(); }
  bool IsInReach(uint64_t step) const { return step >= oldest_step_; }
  bool IsInReach(const std::optional<Stored>& snapshot) const {
    return snapshot && IsInReach(snapshot->moment.step);
  }
  bool IsInStep(const Replica& replica) const;
  bool IsHeard(Time now, Incarnation id) const;
  // Whether a replica that is restoring or catching up is still worth waiting for.
  bool IsJoining(Time now, Incarnation id, const Replica& replica) const;
  std::optional<Incarnation> AwaitedJoiner(Time now) const;
  bool HasWork(Incarnation id, const Replica& replica) const;
  Duration Patience() const;
  bool IsRoundUrgent() const { return round_ && round_->urgent(); }
  // Whether no task has been out for a while, or ever will be.
  bool IsRunIdle(Time now) const { return now - worked_ > timing_.grace || stepper_.done(); }
  size_t count() const;

  void ReleaseSums(Time now);
  void Review(Time now, Incarnation id, Replica& replica);
  void Restore(Time now, Incarnation id, Replica& replica);
  // Returns whether the worker goes on with the replica that it has kept.
  bool Keep(Time now, Incarnation id, Replica& replica);
  void BeginRestoring(Time now, Incarnation id, Replica& replica, Moment from);
  void BeginRoundIfDue(Time now);
  void AdvanceRound(Time now);
  bool MayDecide(Time now) const;
  void DropThoseThatDiffer();
  void ChooseUploader(Time now, const std::vector<Incarnation>& candidates);
  void EndRound();
  const std::string& NameOf(Incarnation id) const { return roster_.members().at(id).name; }

  Outbox& outbox_;
  const Timing& timing_;
  const Roster& roster_;
  Orders& orders_;
  TaskBoard& board_;
  const Plan& plan_;
  const Stepper& stepper_;
  const LivingStart* const living_;
  const Time began_;
  const uint64_t first_step_;

  std::map<Incarnation, Replica> replicas_;
  // Set until a new run's first snapshot, which brings every other replica the founder's state.
  std::optional<Incarnation> founder_;
  Moment told_;           // The run's, when all orders were last owed.
  uint64_t oldest_step_;  // From which the kept sums lead to the run's.
  uint64_t numbers_ = 0;  // Of restores, rounds and uploads.
  bool stop_requested_ = false;

  std::optional<Stored> snapshot_;  // None from the start of an upload to its end.
  // The step at which one is to be taken, for a replica that has none to restore.
  std::optional<uint64_t> wanted_at_;
  bool save_waits_ = false;  // For a snapshot. The next Advance sees to that.
  std::optional<SnapshotRound> round_;
  std::optional<Upload> upload_;
  uint64_t latest_upload_ = 0;
  Duration round_time_{};  // Of the latest.
  Time advanced_;
  Time task_in_the_way_;
  Time worked_;  // The latest of any replica's.
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_REPLICAS_REPLICAS_H_
