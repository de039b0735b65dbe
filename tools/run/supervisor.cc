#include "tools/run/supervisor.h"

#include <algorithm>
#include <csignal>

#include "common/event_log.h"
#include "common/program/program.h"

namespace pawl::run {

using proto::Event;

Supervisor::Supervisor(const proto::Job& job, std::string host_name, Host& host)
    : host_(host),
      roster_(job.cluster()),
      timing_(job.faults()),
      max_restarts_(job.faults().max_restarts()),
      min_workers_(job.cluster().min_workers()),
      has_worker_command_(!job.cluster().worker_command().empty()),
      clock_(2 * timing_.beat),
      restarts_(roster_.size(), max_restarts_),
      watchdog_(roster_, timing_, std::move(host_name),
                [&host](int64_t pid) { return host.GroupOf(pid); }),
      children_(roster_.size()) {}

void Supervisor::Observe(Time time) {
  clock_.Observe(time);
  watchdog_.Observe(time);
}

void Supervisor::Tick(Time time) {
  Observe(time);
  if (verdict_) return;
  for (const Watchdog::Kill& kill : watchdog_.TakeKills()) {
    if (phase_ == Phase::kRunning) {
      host_.Say(fmt::format("killing {}, because {}", roster_.Name(kill.child), kill.why));
    }
    Kill(kill);
  }
  for (size_t i = 0; i < children_.size() && phase_ == Phase::kRunning && !ending_; ++i) {
    if (children_[i].state == Child::State::kDue && now() >= children_[i].since) Start(time, i);
  }
  // The coordinator bounds a save that writes nothing. This bounds one that merely crawls.
  const Duration stop_limit = std::max(timing_.give_up_after, 2 * timing_.shard_timeout);
  if (phase_ == Phase::kStopping && now() - phase_since_ >= stop_limit) {
    KillAll("the run did not stop within " + FormatDuration(stop_limit));
  }
  Child& coordinator = children_[kCoordinator];
  if (phase_ != Phase::kEnded && coordinator.state == Child::State::kRunning && coordinator.kill &&
      now() - coordinator.killed_at >= std::max(timing_.shard_timeout, kShortWait)) {
    coordinator.departure = {roster_.Name(kCoordinator), Exit::BySignal(SIGKILL)};
    evidence_.fault = {kExitFailed, "shard 0 does not die of SIGKILL; its disk may be hanging",
                       coordinator.departure};
    End();
  }
  if (phase_ == Phase::kEnded) Drain();
}

void Supervisor::Start(Time time, size_t child) {
  children_[child] = {.state = Child::State::kRunning, .since = now()};
  const Result<int64_t> pid = host_.Start(child);
  if (pid.ok()) {
    watchdog_.OnStart(child, *pid);
  } else {
    constexpr int kCannotExecute = 126;  // As in the shell.
    OnLine(child, "error: " + pid.status().message());
    OnExit(time, child, Exit::WithStatus(kCannotExecute));
  }
}

void Supervisor::Kill(const Watchdog::Kill& kill) {
  Child& child = children_[kill.child];
  if (child.state != Child::State::kRunning || child.kill) return;
  child.kill = kill;
  child.killed_at = now();
  host_.Signal(kill.child, SIGKILL);
}

void Supervisor::KillAll(const std::string& why) {
  for (size_t child = 0; child < children_.size(); ++child) Kill({child, Event::STALLED, why});
}

void Supervisor::OnLine(size_t child, std::string_view line) {
  children_[child].last_words.Hear(line);
}

void Supervisor::OnPause(Time time, size_t child, bool paused) {
  Observe(time);
  watchdog_.OnPause(child, paused);
}

void Supervisor::OnStatus(Time time, const proto::RunStatus& status, Time asked) {
  Observe(time);
  watchdog_.OnStatus(status, asked);
  restarts_.OnStatus(status);
  ending_ = status.ending();
  for (size_t i = 0; i < children_.size() && phase_ == Phase::kRunning && !ending_; ++i) {
    if (children_[i].state == Child::State::kExited && children_[i].exit_time <= asked) Judge(i);
  }
}

void Supervisor::OnSignal(Time time, int signal) {
  Observe(time);
  if (first_signal_time_) {
    // A terminal that closes sends SIGHUP, and so does its shell.
    if (signal == SIGHUP || time - *first_signal_time_ < kSignalEcho) return;
    KillAll("of a second signal");
    return;
  }
  first_signal_time_ = time;
  evidence_.stop_signal = signal;
  if (phase_ == Phase::kEnded) {
    KillAll("of " + SignalName(signal));
  } else {
    host_.Say(fmt::format("got {}: saving and stopping; a second signal kills everything",
                          SignalName(signal)));
    Stop();
  }
}

void Supervisor::OnExit(Time time, size_t index, Exit exit) {
  Observe(time);
  watchdog_.OnExit(index);
  Child& child = children_[index];
  child.state = Child::State::kExited;
  child.exit_time = time;
  child.lifetime = now() - child.since;
  child.departure = {roster_.Name(index), exit, child.last_words.Explain(exit),
                     child.kill ? child.kill->why : ""};
  if (index == kCoordinator) {
    OnCoordinatorExit();
  } else if (phase_ == Phase::kRunning && !ending_ && exit.signal != 0) {
    Judge(index);
  }
}

void Supervisor::OnCoordinatorExit() {
  if (phase_ == Phase::kEnded) return;
  evidence_.logged = host_.ReadCoordinatorEvents();
  if (evidence_.logged.has_checkpoint) evidence_.had_checkpoint = true;
  const bool lost = !children_[kCoordinator].departure.exit.EndsTheRun();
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

void Supervisor::Judge(size_t index) {
  Child& child = children_[index];
  const Departure& departure = child.departure;
  child.state = Child::State::kGone;
  if (departure.exit.HasStatus(kExitBadInput)) {
    evidence_.fault = Fault::BadInput(departure);
    return Stop();
  }
  if (!roster_.IsShard(index) && departure.exit.IsOnPurpose()) {
    return host_.Say(departure.name + " was told to stop, so it is not restarted");
  }
  if (departure.exit.HasStatus(0)) child.departure.error = "the run had not ended";
  const std::optional<Duration> delay = restarts_.OnFailure(index, child.lifetime);
  if (!delay) return GiveUpOn(index);
  child.state = Child::State::kDue;
  child.since = now() + *delay;
  host_.Say(fmt::format("restarting {}{}; it {}", departure.name,
                        *delay > Duration() ? " in " + FormatDuration(*delay) : "",
                        child.kill ? "was killed" : departure.What()));
}

void Supervisor::GiveUpOn(size_t child) {
  const Departure& departure = children_[child].departure;
  const std::string cause =
      max_restarts_ == 0
          ? fmt::format("{} is not restarted, since faults.max_restarts is 0; it {}",
                        departure.name, departure.What())
          : fmt::format(
                "{} failed {} times in a row without progress (faults.max_restarts is {}); "
                "the last time it {}",
                departure.name, uint64_t{max_restarts_} + 1, max_restarts_, departure.What());
  host_.Say(cause);
  if (!roster_.IsShard(child)) {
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
  const size_t own = std::count_if(children_.begin() + roster_.shards, children_.end(),
                                   [](const Child& c) { return c.state != Child::State::kGone; });
  return own + watchdog_.other_workers() >= min_workers_;
}

void Supervisor::Stop() {
  if (phase_ != Phase::kRunning) return;
  if (children_[kCoordinator].state != Child::State::kRunning) return End();
  phase_ = Phase::kStopping;
  phase_since_ = now();
  host_.Signal(kCoordinator, SIGTERM);
}

void Supervisor::End() {
  phase_ = Phase::kEnded;
  phase_since_ = now();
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
         !roster_.IsShard(child) && !watchdog_.IsPaused(child);
}

void Supervisor::Drain() {
  const Duration waited = now() - phase_since_;
  const Duration long_wait = std::max(timing_.startup_timeout, kShortWait);
  bool waiting = false;
  for (size_t i = 0; i < children_.size(); ++i) {
    const Child& child = children_[i];
    if (child.state != Child::State::kRunning) continue;
    const Duration limit = MayBeExporting(i) ? long_wait : kShortWait;
    if (waited >= limit) {
      Kill({i, Event::STALLED, "it did not exit within " + FormatDuration(limit)});
    } else if (waited >= kShortWait && !child.kill && !std::exchange(announced_long_wait_, true)) {
      host_.Say(fmt::format(
          "the run has finished; waiting up to {} (faults.startup_timeout) for {} to exit",
          FormatDuration(long_wait), roster_.Name(i)));
    }
    waiting = waiting || !child.kill || now() - child.killed_at < kShortWait;
  }
  if (!waiting) Finish();
}

void Supervisor::Finish() {
  std::vector<const Child*> exited;
  for (size_t i = kCoordinator + 1; i < children_.size(); ++i) {
    if (children_[i].state == Child::State::kExited) exited.push_back(&children_[i]);
  }
  std::ranges::stable_sort(exited, {}, &Child::exit_time);
  for (const Child* child : exited) evidence_.others.push_back(child->departure);
  verdict_ = Conclude(evidence_);
  if (!verdict_->unreported_cause.empty()) {
    Event event;
    event.set_event(Event::RUN_FAILED);
    event.set_cause(verdict_->unreported_cause);
    host_.Record(event);
  }
  for (const std::string& line : verdict_->lines) host_.Say(line);
}

}  // namespace pawl::run
