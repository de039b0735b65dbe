#include "tools/pawl/run/policy/process_manager.h"

#include <algorithm>
#include <csignal>

#include "common/model/plan.h"
#include "common/program/program.h"

namespace pawl::run {

using proto::Event;

ProcessManager::ProcessManager(const proto::Job& job, ChildList child_list, std::string host_name,
                               Host& host)
    : host_(host),
      child_list_(std::move(child_list)),
      timing_(job.faults()),
      max_restarts_(job.faults().max_restarts()),
      has_worker_command_(!job.cluster().worker_command().empty()),
      watchdog_(child_list_, timing_, std::move(host_name),
                [&host](int64_t pid) { return host.GroupOf(pid); }),
      children_(child_list_.size()),
      clock_(2 * timing_.beat),
      has_twins_(HasTwins(job.cluster())),
      restarts_(child_list_.size(), max_restarts_) {}

void ProcessManager::Observe(Time time) {
  clock_.Observe(time);
  watchdog_.Observe(time);
}

void ProcessManager::Tick(Time time) {
  Observe(time);
  if (conclusion_) return;
  for (const Watchdog::Kill& kill : watchdog_.TakeKills()) {
    if (phase_ == Phase::kRunning) {
      host_.Say(fmt::format("killing {}, because {}", child_list_.Name(kill.child), kill.why));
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
  if (phase_ != Phase::kEnded) Advance();
  if (phase_ == Phase::kEnded) Drain();
}

void ProcessManager::Start(Time time, size_t child) {
  children_[child] = {.state = Child::State::kRunning, .since = now()};
  const Result<int64_t> pid = host_.Start(child);
  if (pid.ok()) {
    watchdog_.OnStart(child, *pid);
  } else {
    constexpr int kCannotExecute = 126;  // As in the loop.
    OnLine(child, "error: " + pid.status().message());
    OnExit(time, child, Exit::WithStatus(kCannotExecute));
  }
}

void ProcessManager::Kill(const Watchdog::Kill& kill) {
  Child& child = children_[kill.child];
  if (child.state != Child::State::kRunning || child.kill) return;
  child.kill = kill;
  child.killed_at = now();
  host_.Signal(kill.child, SIGKILL);
}

void ProcessManager::KillAll(const std::string& why) {
  for (size_t child = 0; child < children_.size(); ++child) Kill({child, Event::STALLED, why});
}

bool ProcessManager::DefiesKill(size_t index) const {
  const Child& child = children_[index];
  return child.state == Child::State::kRunning && child.kill &&
         now() - child.killed_at >= std::max(timing_.shard_timeout, kShortWait);
}

void ProcessManager::OnLine(size_t child, std::string_view line) {
  children_[child].last_words.Hear(line);
}

void ProcessManager::OnPause(Time time, size_t child, bool paused) {
  Observe(time);
  watchdog_.OnPause(child, paused);
}

void ProcessManager::OnStatus(Time time, const proto::RunStatus& status, Time asked) {
  Observe(time);
  watchdog_.OnStatus(status, asked);
  restarts_.OnStatus(status);
  ending_ = status.ending();
  any_worker_joined_ = status.has_total_steps();
  for (size_t i = 0; i < children_.size() && phase_ == Phase::kRunning && !ending_; ++i) {
    if (children_[i].state == Child::State::kExited && children_[i].exit_time <= asked) Judge(i);
  }
}

void ProcessManager::OnSignal(Time time, int signal) {
  Observe(time);
  if (first_signal_time_) {
    // A terminal that closes sends SIGHUP, and so does its loop.
    if (signal == SIGHUP || time - *first_signal_time_ < kSignalEcho) return;
    KillAll("of a second signal");
    return;
  }
  first_signal_time_ = time;
  stop_signal_ = signal;
  if (phase_ == Phase::kEnded) {
    KillAll("of " + SignalName(signal));
  } else {
    host_.Say(fmt::format("got {}: {}; a second signal kills everything", SignalName(signal),
                          child_list_.shards > 0 ? "saving and stopping" : "leaving the run"));
    Stop();
  }
}

void ProcessManager::OnExit(Time time, size_t index, Exit exit) {
  Observe(time);
  // A signal to stop may be on its way to shard 0 as well, and must not be overtaken by a rollback.
  watchdog_.OnExit(index, /*tell=*/!child_list_.HasCoordinator() || !exit.IsOnPurpose());
  Child& child = children_[index];
  child.state = Child::State::kExited;
  child.exit_time = time;
  child.lifetime = now() - child.since;
  child.departure = {child_list_.Name(index), exit, child.last_words.Explain(exit),
                     child.kill ? child.kill->why : ""};
  OnChildExit(index);
}

void ProcessManager::Judge(size_t index) {
  Child& child = children_[index];
  const Departure& departure = child.departure;
  child.state = Child::State::kGone;
  if (departure.exit.HasStatus(kExitBadInput)) return OnBadInput(departure);
  if (!child_list_.IsShard(index) && departure.exit.IsOnPurpose()) {
    return host_.Say(departure.name + " was told to stop, so it is not restarted");
  }
  if (const std::optional<std::string>& conviction = watchdog_.ConvictionOf(index)) {
    const std::string cause = departure.name + " is not restarted, since " + *conviction;
    host_.Say(cause);
    return GiveUpOn(index, cause);
  }
  if (departure.exit.HasStatus(0)) {
    child.departure.error =
        has_worker_command_ && !child_list_.IsShard(index) && !any_worker_joined_
            ? "no worker had joined the run; cluster.worker_command must run a script that calls "
              "pawl.torch.join, pawl.join or Client::Join, and stays in its loop"
            : "the run had not ended";
  }
  const std::optional<Duration> delay =
      restarts_.OnFailure(index, child.lifetime, has_twins_ && child_list_.IsCoordinator(index));
  if (!delay) {
    const std::string cause = DescribeGivingUp(departure);
    host_.Say(cause);
    return GiveUpOn(index, cause);
  }
  child.state = Child::State::kDue;
  child.since = now() + *delay;
  host_.Say(fmt::format("restarting {}{}; it {}", departure.name,
                        *delay > Duration() ? " in " + FormatDuration(*delay) : "",
                        child.kill ? "was killed" : departure.What()));
}

std::string ProcessManager::DescribeGivingUp(const Departure& departure) const {
  if (max_restarts_ == 0) {
    return fmt::format("{} is not restarted, since faults.max_restarts is 0; it {}", departure.name,
                       departure.What());
  }
  return fmt::format(
      "{} failed {} times in a row without progress (faults.max_restarts is {}); "
      "the last time it {}",
      departure.name, uint64_t{max_restarts_} + 1, max_restarts_, departure.What());
}

void ProcessManager::Enter(Phase phase) {
  phase_ = phase;
  phase_since_ = now();
}

void ProcessManager::Drain() {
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
          FormatDuration(long_wait), child_list_.Name(i)));
    }
    waiting = waiting || !child.kill || now() - child.killed_at < kShortWait;
  }
  if (waiting) return;
  conclusion_ = Finish();
  for (const std::string& line : conclusion_->lines) host_.Say(line);
}

std::vector<Departure> ProcessManager::Departures() const {
  std::vector<const Child*> exited;
  for (size_t i = 0; i < children_.size(); ++i) {
    if (children_[i].state == Child::State::kExited && !child_list_.IsCoordinator(i)) {
      exited.push_back(&children_[i]);
    }
  }
  std::ranges::stable_sort(exited, {}, &Child::exit_time);
  std::vector<Departure> departures;
  departures.reserve(exited.size());
  for (const Child* child : exited) departures.push_back(child->departure);
  return departures;
}

}  // namespace pawl::run
