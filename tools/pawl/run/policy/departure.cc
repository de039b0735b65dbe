#include "tools/pawl/run/policy/departure.h"

#include <csignal>
#include <cstring>

#include "common/os/shortage.h"
#include "common/program/program.h"

namespace pawl::run {

bool Exit::IsStop() const {
  return signal == 0 && status > kExitSignalBase && status < kExitSignalBase + NSIG;
}

int Exit::Cause() const { return IsStop() ? status - kExitSignalBase : signal; }

bool Exit::EndsTheRun() const {
  return HasStatus(0) || HasStatus(kExitFailed) || HasStatus(kExitBadInput) || IsStop();
}

bool Exit::IsOnPurpose() const { return Cause() == SIGTERM || Cause() == SIGINT; }

std::string SignalName(int signal) {
  const char* name = sigabbrev_np(signal);
  return name != nullptr ? fmt::format("SIG{}", name) : fmt::format("signal {}", signal);
}

void LastWords::Hear(std::string_view line) {
  constexpr std::string_view kErrorPrefix = "error: ";
  // A wrapper script may add a few lines. After more than that, the process lived on.
  constexpr int kMostLinesAfterError = 3;
  if (line.starts_with(kErrorPrefix)) {
    error_ = line.substr(kErrorPrefix.size());
    lines_since_error_ = 0;
    return;
  }
  if (const size_t at = line.find(kTableGrowthWords); at != line.npos) tables_ = line.substr(at);
  const bool stack_trace = line.starts_with(' ') || line.starts_with("*** ");
  if (line.empty() || stack_trace) return;
  line_ = line;
  if (!error_.empty() && ++lines_since_error_ > kMostLinesAfterError) error_.clear();
}

std::string LastWords::Explain(Exit exit) const {
  if (!error_.empty()) return error_;
  if (exit.for_memory) return tables_;
  const bool from_within =
      exit.signal == SIGABRT || (exit.signal == 0 && exit.status != 0 && !exit.IsOnPurpose());
  return from_within ? line_ : std::string();
}

std::string Departure::What() const {
  std::string what;
  if (exit.signal == SIGKILL && !killed_for.empty()) {
    what = "was killed because " + killed_for;
  } else if (exit.for_memory) {
    return fmt::format(
        "was killed by SIGKILL as the kernel ran out of memory; {}{}{}",
        name.starts_with("shard") ? RemedyFor(Shortage::kMemory) : "give it more memory",
        error.empty() ? "" : "; ", error);
  } else if (exit.signal != 0) {
    what = "was killed by " + SignalName(exit.signal);
  } else {
    what = fmt::format("exited with status {}", exit.status);
  }
  return error.empty() ? what : what + ": " + error;
}

}  // namespace pawl::run
