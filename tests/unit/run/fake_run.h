#ifndef PAWL_TESTS_UNIT_RUN_FAKE_RUN_H_
#define PAWL_TESTS_UNIT_RUN_FAKE_RUN_H_

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "tools/pawl/run/policy/process_manager.h"

namespace pawl::run {

// A ProcessManager with make-believe children and time. In a whole run, 0 and 1 are shards, 2 and 3
// workers. A child dies of SIGKILL at the next tick, and does nothing else by itself.
class FakeRun : public Host {
 public:
  // Timeouts: heartbeat 10s, shard 30s, startup 60s, give up 100s.
  static proto::Job DefaultJob();

  explicit FakeRun(const proto::Job& job = DefaultJob())
      : FakeRun(job, ChildList::WholeRun(job.cluster())) {}
  FakeRun(const proto::Job& job, ChildList child_list);

  // Ticks every 100ms. While `answering`, each tick has a status.
  void Pass(Duration duration);
  // Time passes for everyone but the supervisor.
  void Sleep(Duration duration) { time += duration; }
  void Answer(Time asked);
  void End(size_t child, Exit exit, std::string_view last_line = "");
  void Pause(size_t child) { manager->OnPause(time, child, true); }
  void Interrupt(int signal) { manager->OnSignal(time, signal); }
  // Takes the child out of the members, and lists it as dismissed `age` ago.
  proto::RunStatus::Process& Dismiss(size_t child, const std::string& reason, Duration age = {});

  int starts(size_t child) const { return starts_.at(child); }
  int64_t pid(size_t child) const { return pids_.at(child); }
  int Sent(size_t child, int signal) const;
  bool Said(std::string_view part) const;
  // -1 until there is a conclusion.
  int exit_status() const;

  Time time = Time() + std::chrono::hours(1);
  bool answering = true;
  proto::RunStatus status;                   // Its members are in addition to the running children.
  std::set<size_t> absent;                   // Running, and not members. A restart ends that.
  std::map<int64_t, int64_t> grandchildren;  // Their groups.
  Status start_failure;
  Location location;
  CoordinatorEvents logged;
  std::vector<std::string> lines;
  std::vector<proto::Event> events;
  int addresses_forgotten = 0;
  std::unique_ptr<ProcessManager> manager;

 private:
  Result<int64_t> Start(size_t child) override;
  void Signal(size_t child, int signal) override;
  int64_t GroupOf(int64_t pid) override;
  Location LocateRun() override { return location; }
  void ForgetCoordinator() override { ++addresses_forgotten; }
  CoordinatorEvents ReadCoordinatorEvents() override { return std::exchange(logged, {}); }
  void Record(const proto::Event& event) override { events.push_back(event); }
  void Say(std::string_view line) override { lines.emplace_back(line); }

  proto::RunStatus::Process Describe(size_t child) const;

  ChildList child_list_;
  int64_t next_pid_ = 100;
  std::map<size_t, int64_t> pids_;  // Of the running.
  std::map<size_t, int> starts_;
  std::multiset<std::pair<size_t, int>> signals_;
  std::set<size_t> dying_;
  std::vector<Time> dismissal_times_;
};

inline void Convict(proto::RunStatus::Process& dismissed) {
  dismissed.set_convicted(true);
  dismissed.set_detail("it failed an audit: 'w' differs");
}

}  // namespace pawl::run

#endif  // PAWL_TESTS_UNIT_RUN_FAKE_RUN_H_
