#ifndef PAWL_TOOLS_PAWL_RUN_POLICY_WATCHDOG_H_
#define PAWL_TOOLS_PAWL_RUN_POLICY_WATCHDOG_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/protocol/timing.h"
#include "proto/events.pb.h"
#include "proto/wire.pb.h"
#include "tools/pawl/run/policy/child_list.h"

namespace pawl::run {

// Decides which children to kill, because they are alive and of no use to the run.
class Watchdog {
 public:
  // For a child that is on its way out to print its error, or for shard 0 to clean up.
  static constexpr Duration kExitGrace = std::chrono::seconds(2);

  struct Kill {
    size_t child = 0;
    proto::Event::Reason reason = proto::Event::HEARTBEAT;
    std::string why;  // Follows "because".
  };

  // `group_of` gives the process group of a pid on this host, or -1.
  Watchdog(ChildList child_list, const Timing& timing, std::string host,
           std::function<int64_t(int64_t)> group_of);

  // The time of the calls that follow.
  void Observe(Time monotonic);

  // The child leads the process group `pid`.
  void OnStart(size_t child, int64_t pid);
  // With `tell`, the child is among the deaths.
  void OnExit(size_t child, bool tell);
  void OnPause(size_t child, bool paused);
  // `asked` is monotonic, and not later than the request that this answers.
  void OnStatus(const proto::RunStatus& status, Time asked);

  // The latest status is too old to go by.
  void OnSilence();

  // Names a child once in each of its lives.
  std::vector<Kill> TakeKills();

  // The children that have died, and that the coordinator may still take for members.
  std::vector<proto::RunStatus::Process> Deaths() const;

  // Whether the coordinator has listed the child in its present life.
  bool HasJoined(size_t child) const { return children_[child].joined; }
  bool IsPaused(size_t child) const { return children_[child].paused_since.has_value(); }
  // The verdict, if an audit has convicted the child in its present or latest life.
  const std::optional<std::string>& ConvictionOf(size_t child) const {
    return children_[child].conviction;
  }
  // Workers in the latest status that are not children.
  size_t other_workers() const { return other_workers_; }

 private:
  struct Watched {
    int64_t pid = 0;  // 0 unless it runs and has not been named.
    int64_t member_pid = 0;
    std::string member_name;
    bool joined = false;
    bool member = false;
    bool goes_by_name = false;  // It has joined under the name that it was given.
    // Monotonic, because the coordinator's clock runs on while only this process is paused.
    Time dismissals_count_after;
    Time absent_since;
    std::optional<Time> paused_since;
    std::optional<Kill> dismissal;
    Time dismissal_due;
    std::optional<std::string> conviction;
  };

  struct Death {
    proto::RunStatus::Process process;
    Time time;  // Monotonic.
  };

  void NoteDeath(size_t child);
  std::optional<size_t> FindByGroup(const proto::RunStatus::Process& process) const;
  std::optional<size_t> FindByName(const proto::RunStatus::Process& process) const;
  void NoteMembers(const proto::RunStatus& status, Time asked);
  void NoteDismissal(const proto::RunStatus::Process& process);
  void NoteConviction(const proto::RunStatus::Process& process);
  std::optional<Kill> Judge(size_t child) const;

  ChildList child_list_;
  Timing timing_;
  std::string host_;
  std::function<int64_t(int64_t)> group_of_;
  RunningClock clock_;
  Time monotonic_;
  std::vector<Watched> children_;
  std::vector<std::optional<Death>> deaths_;  // The latest of each child.
  size_t other_workers_ = 0;
  // Of the present shard 0.
  bool answered_ = false;
  bool ending_ = false;
  Time silent_since_;
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_POLICY_WATCHDOG_H_
