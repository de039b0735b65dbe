#include "tools/pawl/run/policy/supervisor.h"

#include <algorithm>
#include <csignal>

#include "common/program/program.h"
#include "common/run_folder/event_log.h"

namespace pawl::run {

using proto::Event;

Supervisor::Supervisor(const proto::Job& job, ChildList child_list, std::string host_name,
                       Host& host)
    : ProcessManager(job, std::move(child_list), std::move(host_name), host),
      min_workers_(job.cluster().min_workers()) {}

void Supervisor::Advance() {
  if (!DefiesKill(kCoordinator)) return;
  Departure& departure = children_[kCoordinator].departure;
  departure = {child_list_.Name(kCoordinator), Exit::BySignal(SIGKILL)};
  evidence_.fault = {kExitFailed, "shard 0 does not die of SIGKILL; its disk may be hanging",
                     departure};
  End();
}

void Supervisor::OnChildExit(size_t child) {
  if (child == kCoordinator) {
    OnCoordinatorExit();
  } else if (phase_ == Phase::kRunning && !ending_ && children_[child].departure.exit.signal != 0) {
    Judge(child);
  }
}

void Supervisor::OnCoordinatorExit() {
  if (phase_ == Phase::kEnded) return;
  evidence_.logged = host_.ReadCoordinatorEvents();
  if (evidence_.logged.has_checkpoint) evidence_.had_checkpoint = true;
  const Exit exit = children_[kCoordinator].departure.exit;
  // Its address did not answer. Between hosts that may pass, as when a name has yet to follow it.
  const bool unreachable = !child_list_.whole && exit.HasStatus(kExitFailed) &&
                           evidence_.logged.reported_own_loss &&
                           evidence_.logged.reported_failure.empty();
  const bool lost = !exit.EndsTheRun() || unreachable;
  if (lost) host_.ForgetCoordinator();
  if (!lost || phase_ != Phase::kRunning) return End();
  RecordCoordinatorLoss();
  Judge(kCoordinator);
  if (phase_ != Phase::kRunning || !std::exchange(ending_, false)) return;
  // The ending died with shard 0, so those who obeyed it are needed again, and are not to blame.
  for (Child& child : children_) {
    if (child.state == Child::State::kExited) child = {.since = now()};
  }
}

void Supervisor::RecordCoordinatorLoss() {
  if (evidence_.logged.reported_own_loss) return;
  const Child& child = children_[kCoordinator];
  Event event;
  event.set_event(Event::SHARD_LOST);
  event.set_shard(kCoordinator);
  event.set_replica(0);
  if (child.kill) {
    event.set_reason(child.kill->reason);
    event.set_detail(child.kill->why);
  } else {
    event.set_reason(child.departure.exit.signal != 0 ? Event::DISCONNECTED : Event::ERROR);
    event.set_detail("it " + child.departure.What());
  }
  host_.Record(event);
  host_.Say(DescribeEvent(event));
}

void Supervisor::OnBadInput(const Departure& departure) {
  evidence_.fault = Fault::Of(departure, kExitBadInput);
  Stop();
}

void Supervisor::GiveUpOn(size_t child, const std::string& cause) {
  const Departure& departure = children_[child].departure;
  const std::optional<size_t> twin = child_list_.TwinOf(child);
  if (twin && child != kCoordinator && children_[*twin].state != Child::State::kGone) return;
  if (!child_list_.IsShard(child)) {
    if (HasEnoughWorkers()) return;
    if (max_restarts_ == 0) {
      evidence_.missed_worker = departure;
      return;
    }
  }
  evidence_.fault = {kExitFailed, cause, departure};
  Stop();
}

bool Supervisor::HasEnoughWorkers() const {
  const size_t own = std::count_if(children_.begin() + child_list_.shards, children_.end(),
                                   [](const Child& c) { return c.state != Child::State::kGone; });
  return own + watchdog_.other_workers() >= min_workers_;
}

void Supervisor::Stop() {
  if (phase_ != Phase::kRunning) return;
  if (children_[kCoordinator].state != Child::State::kRunning) return End();
  Enter(Phase::kStopping);
  host_.Signal(kCoordinator, SIGTERM);
}

void Supervisor::End() {
  Enter(Phase::kEnded);
  evidence_.coordinator = children_[kCoordinator].departure;
  // Nobody has told these that the run is over.
  const bool orderly = evidence_.coordinator.exit.EndsTheRun();
  for (size_t i = 0; i < children_.size(); ++i) {
    const bool told = orderly && watchdog_.HasJoined(i);
    if (children_[i].state == Child::State::kRunning && !told && !MayBeExporting(i)) {
      host_.Signal(i, SIGTERM);
    }
  }
}

bool Supervisor::MayBeExporting(size_t child) const {
  return has_worker_command_ && evidence_.coordinator.exit.HasStatus(0) && !evidence_.fault &&
         !child_list_.IsShard(child) && !watchdog_.IsPaused(child);
}

Conclusion Supervisor::Finish() {
  evidence_.stop_signal = stop_signal_;
  evidence_.others = Departures();
  Conclusion conclusion = Conclude(evidence_);
  if (!conclusion.unreported_cause.empty()) {
    Event event;
    event.set_event(Event::RUN_FAILED);
    event.set_cause(conclusion.unreported_cause);
    host_.Record(event);
  }
  return conclusion;
}

}  // namespace pawl::run
