#include "tools/pawl/run/policy/follower.h"

#include <algorithm>
#include <csignal>

#include "common/program/program.h"
#include "common/protocol/endings.h"

namespace pawl::run {
namespace {

constexpr Duration kLookInterval = std::chrono::seconds(1);

bool WasStopped(Exit exit) { return exit.IsStop() && exit.IsOnPurpose(); }

// Whether a member exits like this when it is told that the run is over.
bool MayFollowTheEnd(Exit exit) {
  return exit.HasStatus(0) || exit.HasStatus(kExitFailed) || WasStopped(exit);
}

// A stop may yet fail to save, until it has a step; and a finish may yet fail to be recorded.
bool IsSettled(const proto::Ending& outcome) {
  return outcome.shards_released() ||
         (outcome.has_step() && outcome.kind() != proto::Ending::FINISHED);
}

}  // namespace

Follower::Follower(const proto::Job& job, ChildList child_list, std::string host_name, Host& host)
    : ProcessManager(job, std::move(child_list), std::move(host_name), host) {}

void Follower::OnStatus(Time time, const proto::RunStatus& status, Time asked) {
  ProcessManager::OnStatus(time, status, asked);
  heard_ = now();
  last_failure_.reset();
  step_ = status.step();
  outcome_ = status.outcome();
}

bool Follower::Any(Child::State state) const {
  return std::ranges::find(children_, state, &Child::state) != children_.end();
}

void Follower::Look() {
  location_ = host_.LocateRun();
  finished_ = finished_ || location_.finished;
  next_look_ = now() + kLookInterval;
}

void Follower::OnChildExit(size_t child) {
  const Departure& departure = children_[child].departure;
  const bool built_in = child_list_.IsShard(child) || !has_worker_command_;
  if (built_in && departure.exit.HasStatus(0)) finished_ = true;
  if (!departure.exit.HasStatus(0)) last_failure_ = departure;
  if (phase_ == Phase::kEnded) return;
  Look();
  if (finished_) {
    End();
  } else if (phase_ == Phase::kStopping) {
    // A shard stays until the run is saved, and fails if that does.
    if (child_list_.IsShard(child) && departure.exit.HasStatus(kExitFailed)) EndAs(departure);
  } else if (departure.exit.HasStatus(kExitBadInput) ||
             (!ending_ && !MayFollowTheEnd(departure.exit))) {
    Judge(child);
  }
}

void Follower::Advance() {
  for (size_t i = 0; i < children_.size() && phase_ != Phase::kEnded; ++i) {
    if (DefiesKill(i)) {
      return Fail(child_list_.Name(i) +
                  " does not die of SIGKILL; its disk or device may be hanging");
    }
    if (phase_ == Phase::kRunning && children_[i].state == Child::State::kExited) WeighExit(i);
  }
  if (phase_ == Phase::kRunning) WeighSilence();
  if (phase_ == Phase::kEnded || Any(Child::State::kRunning)) return;
  if (phase_ == Phase::kStopping) return End();
  if (Any(Child::State::kDue) || Any(Child::State::kExited)) return;
  fault_ = given_up_;
  stopped_status_ = kExitSignalBase + children_.back().departure.exit.Cause();
  End();
}

// A status that shows the run going on has the child judged. A part that is cut off may miss the
// outcome, so the coordinator's silence after such an exit stands for the end.
void Follower::WeighExit(size_t index) {
  const Child& child = children_[index];
  const Exit exit = child.departure.exit;
  if (!MayFollowTheEnd(exit)) return;
  const bool last = !Any(Child::State::kRunning) && !Any(Child::State::kDue);
  if (WasStopped(exit) && (last || ending_)) return EndAs(child.departure);
  const Duration short_wait = std::min(kShortWait, timing_.heartbeat_timeout);
  if (ending_) {
    if (IsSettled(outcome_) || silence() >= short_wait) EndAsAnnounced();
    return;
  }
  const Duration waited = now() - (child.since + child.lifetime);
  if (exit.HasStatus(0)) {
    if (waited < short_wait) return;
    Look();
    return finished_ || location_.run_id.empty() ? EndAs(child.departure) : Judge(index);
  }
  if (!heard_) return Judge(index);
  if (waited >= timing_.heartbeat_timeout) EndAs(child.departure);
}

void Follower::WeighSilence() {
  const Duration patience = std::min(timing_.heartbeat_timeout, timing_.give_up_after);
  if (silence() < std::min(kShortWait, patience)) return;
  if (now() >= next_look_) Look();
  if (finished_) return End();
  if (silence() < patience) return;
  watchdog_.OnSilence();

  // One that has joined is either told of the end, or waits for a shard 0 that died on the way.
  bool may_be_told = false;
  for (size_t i = 0; i < children_.size(); ++i) {
    may_be_told |= children_[i].state == Child::State::kRunning && watchdog_.HasJoined(i);
  }
  if (ending_ &&
      (!may_be_told || IsSettled(outcome_) || outcome_.kind() == proto::Ending::FINISHED)) {
    return EndAsAnnounced();
  }

  if (silence() < timing_.give_up_after) return;
  const std::string waited = FormatDuration(timing_.give_up_after);
  std::string cause = location_.coordinator
                          ? fmt::format("the coordinator (shard 0) at {} has been silent for {}",
                                        location_.coordinator->address(), waited)
                          : fmt::format("there has been no coordinator (shard 0) for {}: {}",
                                        waited, location_.problem);
  if (last_failure_) cause += "; " + last_failure_->Describe();
  Fail(cause);
}

void Follower::OnBadInput(const Departure& departure) {
  fault_ = Fault::Of(departure, kExitBadInput);
  End();
}

void Follower::GiveUpOn(size_t child, const std::string& cause) {
  given_up_ = {kExitFailed, cause, children_[child].departure};
}

void Follower::Stop() {
  if (phase_ != Phase::kRunning) return;
  Enter(Phase::kStopping);
  for (size_t i = 0; i < children_.size(); ++i) {
    if (children_[i].state == Child::State::kRunning) host_.Signal(i, SIGTERM);
  }
}

void Follower::EndAs(const Departure& departure) {
  if (WasStopped(departure.exit)) {
    stopped_status_ = departure.exit.status;
  } else if (departure.exit.HasStatus(0) && location_.run_id.empty()) {
    if (!finished_) {
      host_.Say(fmt::format(
          "warning: {} exited with status 0, which is taken for the run's finish; the coordinator "
          "is silent and the run folder is out of sight, so only shard 0 can confirm it",
          departure.name));
    }
    finished_ = true;
  } else {
    fault_ = Fault::Of(departure, kExitFailed);
  }
  End();
}

void Follower::EndAsAnnounced() {
  if (outcome_.kind() == proto::Ending::FINISHED) {
    finished_ = true;
  } else if (outcome_.kind() == proto::Ending::STOPPED) {
    host_.Say(fmt::format("the run was stopped at step {}", step_));
    stopped_status_ = kExitSignalBase + outcome_.signal();
  } else {
    const bool bad_input = StatusOf(outcome_).code() == Status::Code::kBadInput;
    const int exit_status = bad_input ? kExitBadInput : kExitFailed;
    // A status does not have the cause, but a child that had joined was told it.
    const std::vector<Departure> departures = Departures();
    const auto told = std::ranges::find_if(departures, [](const Departure& departure) {
      return departure.exit.signal == 0 && !departure.error.empty();
    });
    fault_ =
        told != departures.end()
            ? Fault::Of(*told, exit_status)
            : Fault{exit_status, fmt::format("the run failed at step {}; shard 0 says why", step_)};
  }
  End();
}

void Follower::Fail(const std::string& cause) {
  fault_ = {kExitFailed, cause};
  End();
}

void Follower::End() {
  const bool signalled = phase_ == Phase::kStopping;
  Enter(Phase::kEnded);
  for (size_t i = 0; i < children_.size() && !signalled; ++i) {
    const bool told = finished_ && (watchdog_.HasJoined(i) || MayBeExporting(i));
    if (children_[i].state == Child::State::kRunning && !told) host_.Signal(i, SIGTERM);
  }
}

// One that has not joined can learn of the end only from the run folder.
bool Follower::MayBeExporting(size_t child) const {
  return has_worker_command_ && finished_ && !child_list_.IsShard(child) &&
         !watchdog_.IsPaused(child) && (watchdog_.HasJoined(child) || location_.finished);
}

Conclusion Follower::Finish() {
  Look();
  if (fault_ && (!finished_ || fault_->exit_status == kExitBadInput)) {
    return ReportFailure(*fault_, Departures());
  }
  if (finished_) {
    Conclusion conclusion = ReportFinish(Departures());
    conclusion.lines.emplace_back("the run has finished");
    return conclusion;
  }
  return {.exit_status = stop_signal_ != 0 ? kExitSignalBase + stop_signal_ : stopped_status_};
}

}  // namespace pawl::run
