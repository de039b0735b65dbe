#include "tools/pawl/run/process/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <tuple>

namespace pawl::run {
namespace {

std::vector<char*> NullTerminated(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& text : strings) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// All that a forked child needs, made beforehand: with other threads about, it may not allocate.
class Launch {
 public:
  explicit Launch(const Command& command)
      : command_(command),
        arguments_(NullTerminated(command.arguments)),
        environment_(NullTerminated(command.environment)),
        complaint_(fmt::format("error: cannot execute {}: ", command.program.string())) {}

  [[noreturn]] void Execute(const Reaper& reaper, int output, int errors) const {
    setpgid(0, 0);
    reaper.Watch(getpid());
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent_) _exit(command_.failure_status);
    for (const int signal : {SIGINT, SIGTERM, SIGPIPE}) std::signal(signal, SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    if (dup2(errors, STDERR_FILENO) >= 0 && dup2(output, STDOUT_FILENO) >= 0 &&
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO) >= 0 &&
        (command_.folder.empty() || chdir(command_.folder.c_str()) == 0)) {
      execve(command_.program.c_str(), arguments_.data(), environment_.data());
    }
    // The file was there a moment ago.
    const char* reason = errno == ENOENT ? "it is missing, or the interpreter in its first line is"
                                         : strerrordesc_np(errno);
    std::ignore = write(STDERR_FILENO, complaint_.data(), complaint_.size());
    if (reason != nullptr) std::ignore = write(STDERR_FILENO, reason, std::strlen(reason));
    _exit(command_.failure_status);
  }

 private:
  const Command& command_;
  pid_t parent_ = getpid();
  std::vector<char*> arguments_;
  std::vector<char*> environment_;
  std::string complaint_;
};

}  // namespace

Result<std::unique_ptr<Process>> Process::Start(const Command& command, const Reaper& reaper,
                                                LineSink sink) {
  auto process = std::make_unique<Process>(reaper, std::move(sink));
  std::array<Descriptor, 2> write_ends;
  for (size_t i = 0; i < write_ends.size(); ++i) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) return SystemError("cannot make a pipe", errno);
    process->streams_[i].pipe = Descriptor(ends[0]);
    write_ends[i] = Descriptor(ends[1]);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
  }
  const Launch launch(command);
  const pid_t pid = fork();
  if (pid < 0) return SystemError("cannot start a process", errno);
  if (pid == 0) launch.Execute(reaper, write_ends[0].get(), write_ends[1].get());
  // On both sides, so that the group exists whichever runs first.
  setpgid(pid, pid);
  process->pid_ = pid;
  return process;
}

Process::~Process() { Signal(SIGKILL); }

void Process::Signal(int signal) const {
  if (pid_ != 0) kill(-pid_, signal);
}

void Process::Watch(std::vector<pollfd>& fds) const {
  for (const Stream& stream : streams_) {
    if (stream.pipe.valid()) fds.push_back({stream.pipe.get(), POLLIN, 0});
  }
}

void Process::Relay() {
  for (Stream& stream : streams_) Read(stream, /*last=*/false);
}

// Bounded, since a writer may be faster than the console, and may have left the group.
void Process::Read(Stream& stream, bool last) {
  if (!stream.pipe.valid()) return;
  const auto sink = [&](std::string_view line) { sink_(stream.child_fd, line); };
  std::array<char, 16384> bytes;
  ssize_t count = 1;
  for (int reads = last ? 64 : 1; reads > 0 && count > 0; --reads) {
    count = read(stream.pipe.get(), bytes.data(), bytes.size());
    if (count > 0) stream.lines.Add({bytes.data(), static_cast<size_t>(count)}, sink);
  }
  if (last || count == 0) {
    stream.lines.Flush(sink);
    stream.pipe = Descriptor();
  }
}

std::optional<bool> Process::TakePauseChange() {
  siginfo_t info = {};
  if (waitid(P_PID, pid_, &info, WSTOPPED | WCONTINUED | WNOHANG) != 0 || info.si_pid == 0) {
    return std::nullopt;
  }
  paused_ = info.si_code != CLD_CONTINUED;
  return paused_;
}

std::optional<Exit> Process::TakeExit() {
  // Until it is waited for, the dead leader keeps its number from going to another group.
  siginfo_t info = {};
  if (waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid == 0) {
    memory_kills_.Watch(Now());
    return std::nullopt;
  }
  Signal(SIGKILL);
  reaper_.Forget(pid_);
  waitpid(std::exchange(pid_, 0), nullptr, WNOHANG);
  for (Stream& stream : streams_) Read(stream, /*last=*/true);
  if (info.si_code == CLD_EXITED) return Exit::WithStatus(info.si_status);
  return Exit{.signal = info.si_status,
              .for_memory = info.si_status == SIGKILL && memory_kills_.HappenedLately(Now())};
}

}  // namespace pawl::run
