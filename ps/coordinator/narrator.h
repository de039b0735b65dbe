#ifndef PAWL_PS_COORDINATOR_NARRATOR_H_
#define PAWL_PS_COORDINATOR_NARRATOR_H_

#include <optional>
#include <string>

#include "ps/coordinator/run_view.h"

namespace pawl {

// Says what the run is doing, in its status and in the log. It decides nothing.
class Narrator {
 public:
  explicit Narrator(const RunView& run) : run_(run) {}

  void OnCommit(Time now) { committed_at_ = now; }
  void OnCheckpoint(Time now) { saved_at_ = now; }

  // A phrase that follows "waiting for".
  std::string WaitingFor(Time now) const;
  void Describe(Time now, proto::RunStatus& status) const;
  // A run that has stood still for `still` says why, at growing intervals.
  void TellWaiting(Time now, Duration still, Outbox& outbox);

 private:
  void DescribeTables(proto::RunStatus& status) const;

  const RunView& run_;
  Time committed_at_;
  std::optional<Time> saved_at_;
  Time next_waiting_note_;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_NARRATOR_H_
