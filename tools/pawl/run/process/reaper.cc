#include "tools/pawl/run/process/reaper.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <set>
#include <tuple>

namespace pawl::run {
namespace {

[[noreturn]] void ReapAtEndOfFile(int pipe) {
  // It must survive whatever is sent to the supervisor's group, or to the whole job.
  setpgid(0, 0);
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, nullptr);
  prctl(PR_SET_NAME, "reaper");
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(fd);

  std::set<pid_t> groups;
  for (pid_t word = 0; read(pipe, &word, sizeof word) == sizeof word;) {
    if (word > 0) groups.insert(word);
    if (word < 0) groups.erase(-word);
  }
  for (const pid_t group : groups) kill(-group, SIGKILL);
  _exit(0);
}

}  // namespace

Result<std::unique_ptr<Reaper>> Reaper::Start() {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return SystemError("cannot make a pipe", errno);
  const Descriptor read_end(ends[0]);
  Descriptor write_end(ends[1]);
  const pid_t pid = fork();
  if (pid < 0) return SystemError("cannot start a process", errno);
  if (pid == 0) {
    close(write_end.get());
    ReapAtEndOfFile(read_end.get());
  }
  setpgid(pid, pid);
  fcntl(write_end.get(), F_SETFL, O_NONBLOCK);
  return std::make_unique<Reaper>(pid, std::move(write_end));
}

Reaper::~Reaper() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Reaper::Tell(pid_t word) const { std::ignore = write(pipe_.get(), &word, sizeof word); }

}  // namespace pawl::run
