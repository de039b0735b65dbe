#include "tools/pawl/run/process/signals.h"

#include <sys/signalfd.h>
#include <unistd.h>

#include <csignal>

namespace pawl::run {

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

int TakeSignal(const Descriptor& signals) {
  for (signalfd_siginfo info; read(signals.get(), &info, sizeof info) == sizeof info;) {
    if (info.ssi_signo != SIGCHLD) return static_cast<int>(info.ssi_signo);
  }
  return 0;
}

}  // namespace pawl::run
