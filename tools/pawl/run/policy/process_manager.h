#ifndef PAWL_TOOLS_PAWL_RUN_POLICY_PROCESS_MANAGER_H_
#define PAWL_TOOLS_PAWL_RUN_POLICY_PROCESS_MANAGER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "common/protocol/location.h"
#include "common/protocol/timing.h"
#include "proto/events.pb.h"
#include "tools/pawl/run/policy/child_list.h"
#include "tools/pawl/run/policy/conclusion.h"
#include "tools/pawl/run/policy/departure.h"
#include "tools/pawl/run/policy/restart_policy.h"
#include "tools/pawl/run/policy/watchdog.h"

namespace pawl::run {

// What a manager can do. No call waits, or calls back.
class Host {
 public:
  virtual ~Host() = default;

  // Returns the child's pid, which is also its process group.
  virtual Result<int64_t> Start(size_t child) = 0;
  // To the child's whole group.
  virtual void Signal(size_t child, int signal) = 0;
  // -1 if there is no such process.
  virtual int64_t GroupOf(int64_t pid) = 0;
  // What the job and the run folder say.
  virtual Location LocateRun() = 0;
  virtual void Say(std::string_view line) = 0;

  // The rest is only for the manager of shard 0.

  // Shard 0 has died, so its address means nothing now.
  virtual void ForgetCoordinator() = 0;
  // Of the latest shard 0.
  virtual CoordinatorEvents ReadCoordinatorEvents() = 0;
  virtual void Record(const proto::Event& event) = 0;
};

// Starts, kills and restarts the processes of a ChildList. A subclass decides when the run is over,
// and how it went. It does no I/O. Times are monotonic.
class ProcessManager {
 public:
  // For children to exit once the run is over, and again for the killed to die.
  static constexpr Duration kShortWait = std::chrono::seconds(3);
  // timeout(1) signals its child and then its group, which is one request and not two.
  static constexpr Duration kSignalEcho = std::chrono::milliseconds(50);

  ProcessManager(const ProcessManager&) = delete;
  ProcessManager& operator=(const ProcessManager&) = delete;
  virtual ~ProcessManager() = default;

  // At least once a beat, and after each batch of inputs. The first call starts the children.
  void Tick(Time time);

  // A line of the child's standard error. All of them come before its exit.
  void OnLine(size_t child, std::string_view line);
  void OnExit(Time time, size_t child, Exit exit);
  void OnPause(Time time, size_t child, bool paused);
  // From the present shard 0, in answer to a request that was sent at `asked` or later.
  virtual void OnStatus(Time time, const proto::RunStatus& status, Time asked);
  // SIGINT, SIGTERM or SIGHUP.
  void OnSignal(Time time, int signal);

  // What to tell the coordinator with each request for its status.
  std::vector<proto::RunStatus::Process> Deaths() const { return watchdog_.Deaths(); }

  // Set once everything is over and has been reported.
  const std::optional<Conclusion>& conclusion() const { return conclusion_; }

 protected:
  enum class Phase {
    kRunning,
    kStopping,  // The children were told to stop. Nothing is restarted.
    kEnded,     // Those that are left only get time to exit.
  };

  struct Child {
    enum class State {
      kDue,      // To start at `since`.
      kRunning,  // Since `since`.
      kExited,   // It may have failed, or have learnt before its manager that the run is over.
      kGone,
    };

    State state = State::kDue;
    Time since;
    LastWords last_words;
    std::optional<Watchdog::Kill> kill;
    Time killed_at;
    Departure departure;
    Duration lifetime{};
    Time exit_time;  // Monotonic.
  };

  ProcessManager(const proto::Job& job, ChildList child_list, std::string host_name, Host& host);

  Time now() const { return clock_.now(); }
  // For a child that ended while the run goes on.
  void Judge(size_t child);
  bool DefiesKill(size_t child) const;
  // Those that ended with the run, in order.
  std::vector<Departure> Departures() const;
  void Enter(Phase phase);

  Host& host_;
  const ChildList child_list_;
  const Timing timing_;
  const uint32_t max_restarts_;
  const bool has_worker_command_;
  Watchdog watchdog_;
  std::vector<Child> children_;
  Phase phase_ = Phase::kRunning;
  bool ending_ = false;  // As the latest status has it.
  int stop_signal_ = 0;  // The first.

 private:
  // At each tick until the phase is kEnded.
  virtual void Advance() = 0;
  virtual void OnChildExit(size_t child) = 0;
  virtual void OnBadInput(const Departure& departure) = 0;
  // The child has used its restarts, or the coordinator would refuse it.
  virtual void GiveUpOn(size_t child, const std::string& cause) = 0;
  virtual void Stop() = 0;
  // Whether the child gets long to exit.
  virtual bool MayBeExporting(size_t child) const = 0;
  // Once the children are gone.
  virtual Conclusion Finish() = 0;

  void Observe(Time time);
  void Start(Time time, size_t child);
  void Kill(const Watchdog::Kill& kill);
  void KillAll(const std::string& why);
  std::string DescribeGivingUp(const Departure& departure) const;
  void Drain();

  RunningClock clock_;
  const bool has_twins_;
  RestartPolicy restarts_;
  Time phase_since_;
  std::optional<Time> first_signal_time_;
  bool any_worker_joined_ = false;  // As the latest status has it.
  bool announced_long_wait_ = false;
  std::optional<Conclusion> conclusion_;
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_POLICY_PROCESS_MANAGER_H_
