#include "tools/pawl/run/folder_claim.h"

#include <poll.h>

#include <csignal>

#include "common/program/program.h"
#include "tools/pawl/run/process/signals.h"

namespace pawl::run {
namespace {

Result<FolderLock> TryToClaim(const Path& run_dir, bool& met_holder) {
  PAWL_ASSIGN_OR_RETURN(FolderLock lock,
                        FolderLock::Take(run_dir, kSupervisorRole, {}, &met_holder));
  PAWL_RETURN_IF_ERROR(TakeCoordinatorLock(run_dir, &met_holder).status());
  WithdrawCoordinator(run_dir);
  return lock;
}

// Waits a moment. Returns 0 if none came.
int AwaitStopSignal(const Descriptor& signals) {
  constexpr int kPauseMs = 200;
  pollfd watched = {signals.get(), POLLIN, 0};
  poll(&watched, 1, kPauseMs);
  while (const int signal = TakeSignal(signals)) {
    if (signal != SIGTSTP) return signal;
    raise(SIGSTOP);
  }
  return 0;
}

}  // namespace

Result<FolderClaim> ClaimRunFolder(const Path& run_dir, Duration patience, HealthFile& health) {
  const Time deadline = Now() + patience;
  Descriptor signals;
  while (true) {
    bool met_holder = false;
    Result<FolderLock> lock = TryToClaim(run_dir, met_holder);
    if (lock.ok()) return FolderClaim{.lock = *std::move(lock)};
    if (!met_holder || Now() >= deadline) return lock.status();
    if (!signals.valid()) {
      // A container's first process gets only the signals that it asks for.
      PAWL_ASSIGN_OR_RETURN(signals, DivertSignals());
      PrintNote(fmt::format("{}; waiting up to {} (faults.give_up_after) for its lock",
                            lock.status().message(), FormatDuration(patience)));
    }
    if (const Status touched = health.Touch(Now()); !touched.ok()) {
      PrintNote("warning: " + touched.message());
    }
    if (const int signal = AwaitStopSignal(signals)) return FolderClaim{.stop_signal = signal};
  }
}

}  // namespace pawl::run
