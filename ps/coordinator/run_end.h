#ifndef PAWL_PS_COORDINATOR_RUN_END_H_
#define PAWL_PS_COORDINATOR_RUN_END_H_

#include <map>
#include <optional>

#include "common/base/checked_state.h"
#include "ps/coordinator/members/roster.h"
#include "ps/coordinator/saving/saver.h"

namespace pawl {

// Sees a run's ending through: a last save, a record on the disk, and word to everyone.
class RunEnd {
 public:
  enum class Stage {
    kOpen,
    kStopping,   // The last committed step is being saved.
    kRecording,  // The ending is settled, and is being written.
    kAnnounced,  // Workers get time for their final pulls.
    kReleased,   // The shards may go too, and get time to hear it.
    kDone,
  };
  friend bool MayFollow(Stage from, Stage to) {
    return static_cast<int>(to) == static_cast<int>(from) + 1 ||
           (from <= Stage::kStopping && IsOneOf(to, Stage::kRecording, Stage::kAnnounced));
  }

  // What the references name outlives it.
  RunEnd(Outbox& outbox, const Timing& timing, const Roster& roster, const Saver& saver)
      : outbox_(outbox), timing_(timing), roster_(roster), saver_(saver) {}

  Stage stage() const { return stage_; }
  bool open() const { return stage_ == Stage::kOpen; }
  bool settled() const { return stage_ >= Stage::kRecording; }
  bool announced() const { return stage_ >= Stage::kAnnounced; }
  // Until it is settled, the one that was asked for.
  const proto::Ending& ending() const { return ending_; }

  void Stop(Time now, proto::Ending ending);
  // While stopping: how the run ends, once the last save has an outcome or is overdue.
  std::optional<proto::Ending> EndingAfter(Time now, std::optional<Status> save,
                                           bool trained_to_end) const;
  void Settle(Time now, proto::Ending ending);
  void OnRecorded(const Status& outcome);
  // For a run that an earlier coordinator finished.
  void AnnounceEarlierFinish(Time now);

  void OnStatusRequest(Time now, Incarnation supervisor);
  void OnFinalPull(Time now) { final_pull_seen_ = now; }
  void Tick(Time now);
  // Returns whether every member's order has changed.
  bool Advance(Time now);

 private:
  void Enter(Time now, Stage stage);
  void Announce(Time now);
  bool MayStillPull(Time now) const;

  Outbox& outbox_;
  const Timing& timing_;
  const Roster& roster_;
  const Saver& saver_;
  CheckedState<Stage> stage_;
  Time stage_began_;
  proto::Ending ending_;
  std::optional<Status> recorded_;
  Time final_pull_seen_;
  // Supervisors that have lately asked for the status, and have still to hear that the run ends.
  std::map<Incarnation, Time> watchers_;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_RUN_END_H_
