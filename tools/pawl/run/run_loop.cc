#include "tools/pawl/run/run_loop.h"

#include <algorithm>
#include <csignal>
#include <limits>

#include "common/run_folder/run_folder.h"
#include "tools/pawl/run/policy/follower.h"
#include "tools/pawl/run/policy/supervisor.h"
#include "tools/pawl/run/process/signals.h"

namespace pawl::run {
namespace {

constexpr Duration kIntervalPerMember = std::chrono::milliseconds(2);

// A shard may call itself "shard 1" or "shard-1".
bool StartsWithName(std::string_view line, std::string_view name) {
  const auto same = [](char a, char b) { return a == b || (a == '-' && b == ' '); };
  return line.size() > name.size() && std::ranges::equal(line.substr(0, name.size()), name, same) &&
         (line[name.size()] == ':' || line[name.size()] == ' ');
}

}  // namespace

RunLoop::RunLoop(const proto::Job& job, ChildList child_list, std::vector<Command> commands,
                 const Reaper& reaper, Descriptor signals, HealthFile health,
                 std::optional<EventLog> events, std::unique_ptr<Transport> transport,
                 RecordMirror& mirror)
    : job_(job),
      child_list_(std::move(child_list)),
      commands_(std::move(commands)),
      reaper_(reaper),
      signals_(std::move(signals)),
      health_(std::move(health)),
      events_(std::move(events)),
      mirror_(mirror),
      lacks_secret_(transport.get()),
      link_(job, std::move(transport)),
      processes_(child_list_.size()) {
  Host& host = *this;
  if (child_list_.HasCoordinator()) {
    manager_ = std::make_unique<Supervisor>(job, child_list_, HostName(), host);
  } else {
    manager_ = std::make_unique<Follower>(job, child_list_, HostName(), host);
  }
}

int RunLoop::Run() {
  manager_->Tick(Now());
  while (!manager_->conclusion()) {
    const bool show = console_.HasFooter() && CoordinatorMayRun();
    console_.ShowFooter(show ? progress_.Render(Now(), console_.FooterColumns()) : "");
    Wait();
    ReadSignals();
    ReadStatuses();
    ReadChildren();
    if (const Status touched = health_.Touch(Now()); !touched.ok()) {
      Say("warning: " + touched.message());
    }
    manager_->Tick(Now());
  }
  return manager_->conclusion()->exit_status;
}

bool RunLoop::CoordinatorMayRun() const {
  return !child_list_.HasCoordinator() || processes_[kCoordinator] != nullptr;
}

void RunLoop::Wait() {
  std::vector<pollfd> fds = {{signals_.get(), POLLIN, 0}};
  for (const auto& process : processes_) {
    if (process != nullptr) process->Watch(fds);
  }
  const auto limit = std::chrono::ceil<std::chrono::milliseconds>(link_.period());
  poll(fds.data(), fds.size(), static_cast<int>(limit.count()));
}

void RunLoop::ReadSignals() {
  while (const int signal = TakeSignal(signals_)) {
    if (signal == SIGTSTP) {
      Suspend();
    } else {
      manager_->OnSignal(Now(), signal);
    }
  }
}

// The terminal's Ctrl-Z does not reach the children's groups.
void RunLoop::Suspend() {
  const auto signal_children = [&](int signal) {
    for (const auto& process : processes_) {
      if (process != nullptr && !process->paused()) process->Signal(signal);
    }
  };
  signal_children(SIGSTOP);
  console_.ShowFooter("");
  console_.Flush();
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTSTP);
  raise(SIGTSTP);
  sigprocmask(SIG_UNBLOCK, &stop, nullptr);  // Returns when this process is continued.
  sigprocmask(SIG_BLOCK, &stop, nullptr);
  signal_children(SIGCONT);
}

void RunLoop::ReadStatuses() {
  if (!CoordinatorMayRun() || Now() < next_poll_) return;
  if (lacks_secret_ != nullptr) {
    // A shard elsewhere may have yet to make it.
    const Result<std::string> secret = ReadSecret(job_);
    if (!secret.ok()) return;
    std::exchange(lacks_secret_, nullptr)->SetSecret(*secret);
  }
  link_.SetDeaths(manager_->Deaths());
  for (const StatusLink::Answer& answer : link_.Poll(Now())) {
    progress_.OnStatus(Now(), answer.status);
    manager_->OnStatus(Now(), answer.status, answer.asked);
    // Every host asks, and each answer lists every member.
    if (!child_list_.HasCoordinator()) {
      poll_interval_ = std::min<Duration>(answer.status.members_size() * kIntervalPerMember,
                                          Timing(job_.faults()).redial_after / 2);
    }
  }
  next_poll_ = Now() + poll_interval_;
}

void RunLoop::ReadChildren() {
  bool any_exit = false;
  for (size_t child = 0; child < processes_.size(); ++child) {
    if (processes_[child] == nullptr) continue;
    Process& process = *processes_[child];
    process.Relay();
    if (const std::optional<bool> paused = process.TakePauseChange()) {
      manager_->OnPause(Now(), child, *paused);
    }
    if (const std::optional<Exit> exit = process.TakeExit()) {
      processes_[child].reset();
      if (child_list_.IsCoordinator(child)) link_.Reset();
      manager_->OnExit(Now(), child, *exit);
      any_exit = true;
    }
  }
  if (!any_exit) return;
  link_.SetDeaths(manager_->Deaths());
  link_.Hurry(Now());
}

void RunLoop::RelayLine(size_t child, int fd, std::string_view written) {
  const std::string line = WithoutTerminalEffects(written);
  if (fd == STDERR_FILENO) manager_->OnLine(child, line);
  if (child_list_.IsCoordinator(child) && IsStepLine(line) && console_.HasFooter()) return;
  // The coordinator speaks for the run, but only the supervisor's last line starts with "error: ".
  const std::string name = child_list_.Name(child);
  const bool bare =
      child_list_.IsCoordinator(child) ? !line.starts_with("error: ") : StartsWithName(line, name);
  console_.Print(fd, bare ? line : fmt::format("{}: {}", name, line));
}

Result<int64_t> RunLoop::Start(size_t child) {
  if (child_list_.IsCoordinator(child))
    coordinator_events_from_ = CoordinatorEvents::EndOfLog(job_.run().dir());
  const auto sink = [this, child](int fd, std::string_view line) { RelayLine(child, fd, line); };
  PAWL_ASSIGN_OR_RETURN(processes_[child], Process::Start(commands_[child], reaper_, sink));
  return processes_[child]->pid();
}

void RunLoop::Signal(size_t child, int signal) {
  if (processes_[child] != nullptr) processes_[child]->Signal(signal);
}

int64_t RunLoop::GroupOf(int64_t pid) {
  return pid <= std::numeric_limits<pid_t>::max() ? getpgid(static_cast<pid_t>(pid)) : -1;
}

Location RunLoop::LocateRun() {
  if (!child_list_.HasCoordinator()) mirror_.Refresh();
  return Locate(job_);
}

void RunLoop::ForgetCoordinator() { WithdrawCoordinator(job_.run().dir()); }

CoordinatorEvents RunLoop::ReadCoordinatorEvents() {
  return CoordinatorEvents::Read(job_.run().dir(), coordinator_events_from_);
}

void RunLoop::Record(const proto::Event& event) {
  if (!events_) return;
  if (const Status written = events_->Append(event, UnixSeconds()); !written.ok()) {
    Say("warning: " + written.message());
  }
}

void RunLoop::Say(std::string_view line) { console_.Print(STDERR_FILENO, line); }

}  // namespace pawl::run
