#include "tools/run/shell.h"

#include <sys/signalfd.h>

#include <algorithm>
#include <csignal>
#include <limits>

#include "common/run_folder.h"

namespace pawl::run {
namespace {

// A shard may call itself "shard 1" or "shard-1".
bool StartsWithName(std::string_view line, std::string_view name) {
  const auto same = [](char a, char b) { return a == b || (a == '-' && b == ' '); };
  return line.size() > name.size() && std::ranges::equal(line.substr(0, name.size()), name, same) &&
         (line[name.size()] == ':' || line[name.size()] == ' ');
}

}  // namespace

Result<Descriptor> DivertSignals() {
  // If it came ignored, the kernel would discard the children's exit statuses.
  std::signal(SIGCHLD, SIG_DFL);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGTSTP}) sigaddset(&signals, signal);
  struct sigaction hangup = {};
  sigaction(SIGHUP, nullptr, &hangup);
  const bool under_nohup = hangup.sa_handler == SIG_IGN;
  if (!under_nohup) sigaddset(&signals, SIGHUP);
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  Descriptor fd(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!fd.valid()) return SystemError("cannot watch for signals", errno);
  return fd;
}

Shell::Shell(const proto::Job& job, std::vector<Command> commands, const Reaper& reaper,
             Descriptor signals, EventLog events, std::unique_ptr<Transport> transport)
    : job_(job),
      roster_(job.cluster()),
      commands_(std::move(commands)),
      reaper_(reaper),
      signals_(std::move(signals)),
      events_(std::move(events)),
      link_(job, std::move(transport)),
      processes_(roster_.size()),
      supervisor_(job, HostName(), *this) {}

int Shell::Run() {
  supervisor_.Tick(Now());
  while (!supervisor_.verdict()) {
    const bool show = console_.HasFooter() && processes_[kCoordinator] != nullptr;
    console_.ShowFooter(show ? progress_.Render(Now(), console_.FooterColumns()) : "");
    Wait();
    ReadSignals();
    ReadStatuses();
    ReadChildren();
    supervisor_.Tick(Now());
  }
  return supervisor_.verdict()->exit_status;
}

void Shell::Wait() {
  std::vector<pollfd> fds = {{signals_.get(), POLLIN, 0}};
  for (const auto& process : processes_) {
    if (process != nullptr) process->Watch(fds);
  }
  const auto limit = std::chrono::ceil<std::chrono::milliseconds>(link_.period());
  poll(fds.data(), fds.size(), static_cast<int>(limit.count()));
}

void Shell::ReadSignals() {
  for (signalfd_siginfo info; read(signals_.get(), &info, sizeof info) == sizeof info;) {
    const auto signal = static_cast<int>(info.ssi_signo);
    if (signal == SIGTSTP) {
      Suspend();
    } else if (signal != SIGCHLD) {
      supervisor_.OnSignal(Now(), signal);
    }
  }
}

// The terminal's Ctrl-Z does not reach the children's groups.
void Shell::Suspend() {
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

void Shell::ReadStatuses() {
  if (processes_[kCoordinator] == nullptr) return;
  for (const StatusLink::Answer& answer : link_.Poll(Now())) {
    progress_.OnStatus(Now(), answer.status);
    supervisor_.OnStatus(Now(), answer.status, answer.asked);
  }
}

void Shell::ReadChildren() {
  for (size_t child = 0; child < processes_.size(); ++child) {
    if (processes_[child] == nullptr) continue;
    Process& process = *processes_[child];
    process.Relay();
    if (const std::optional<bool> paused = process.TakePauseChange()) {
      supervisor_.OnPause(Now(), child, *paused);
    }
    if (const std::optional<Exit> exit = process.TakeExit()) {
      processes_[child].reset();
      if (child == kCoordinator) link_.Reset();
      supervisor_.OnExit(Now(), child, *exit);
    }
  }
}

void Shell::RelayLine(size_t child, int fd, std::string_view line) {
  if (fd == STDERR_FILENO) supervisor_.OnLine(child, line);
  if (child == kCoordinator && IsStepLine(line) && console_.HasFooter()) return;
  // The coordinator speaks for the run, but only the supervisor's last line starts with "error: ".
  const std::string name = roster_.Name(child);
  const bool bare =
      child == kCoordinator ? !line.starts_with("error: ") : StartsWithName(line, name);
  console_.Print(fd, bare ? std::string(line) : fmt::format("{}: {}", name, line));
}

Result<int64_t> Shell::Start(size_t child) {
  if (child == kCoordinator)
    coordinator_events_from_ = CoordinatorEvents::EndOfLog(job_.run().dir());
  const auto sink = [this, child](int fd, std::string_view line) { RelayLine(child, fd, line); };
  PAWL_ASSIGN_OR_RETURN(processes_[child], Process::Start(commands_[child], reaper_, sink));
  return processes_[child]->pid();
}

void Shell::Signal(size_t child, int signal) {
  if (processes_[child] != nullptr) processes_[child]->Signal(signal);
}

int64_t Shell::GroupOf(int64_t pid) {
  return pid <= std::numeric_limits<pid_t>::max() ? getpgid(static_cast<pid_t>(pid)) : -1;
}

void Shell::ForgetCoordinator() { WithdrawCoordinator(job_.run().dir()); }

CoordinatorEvents Shell::ReadCoordinatorEvents() {
  return CoordinatorEvents::Read(job_.run().dir(), coordinator_events_from_);
}

void Shell::Record(const proto::Event& event) {
  if (const Status written = events_.Append(event, UnixSeconds()); !written.ok()) {
    Say("warning: " + written.message());
  }
}

void Shell::Say(std::string_view line) { console_.Print(STDERR_FILENO, line); }

}  // namespace pawl::run
