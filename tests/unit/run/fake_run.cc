#include "tests/unit/run/fake_run.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <csignal>

#include "tools/pawl/run/policy/follower.h"
#include "tools/pawl/run/policy/supervisor.h"

namespace pawl::run {

proto::Job FakeRun::DefaultJob() {
  proto::Job job;
  job.mutable_cluster()->set_shards(2);
  job.mutable_faults()->set_stall_timeout(30);
  job.mutable_faults()->set_startup_timeout(60);
  job.mutable_faults()->set_give_up_after(100);
  job.mutable_faults()->set_max_restarts(2);
  return job;
}

FakeRun::FakeRun(const proto::Job& job, ChildList child_list) : child_list_(std::move(child_list)) {
  if (child_list_.HasCoordinator()) {
    manager = std::make_unique<Supervisor>(job, child_list_, "here", *this);
  } else {
    manager = std::make_unique<Follower>(job, child_list_, "here", *this);
  }
  manager->Tick(time);
}

void FakeRun::Pass(Duration duration) {
  for (const Time end = time + duration; time < end;) {
    time += std::chrono::milliseconds(100);
    for (const size_t child : std::exchange(dying_, {})) End(child, Exit::BySignal(SIGKILL));
    if (answering && (!child_list_.HasCoordinator() || pids_.contains(kCoordinator))) Answer(time);
    manager->Tick(time);
  }
}

void FakeRun::Answer(Time asked) {
  proto::RunStatus answer = status;
  for (const auto& [child, pid] : pids_) {
    if (!absent.contains(child)) *answer.add_members() = Describe(child);
  }
  for (int i = 0; i < answer.dismissed_size(); ++i) {
    answer.mutable_dismissed(i)->set_for_seconds(ToSeconds(time - dismissal_times_[i]));
  }
  manager->OnStatus(time, answer, asked);
}

void FakeRun::End(size_t child, Exit exit, std::string_view last_line) {
  pids_.erase(child);
  absent.erase(child);
  manager->OnLine(child, last_line);
  manager->OnExit(time, child, exit);
  manager->Tick(time);
}

proto::RunStatus::Process& FakeRun::Dismiss(size_t child, const std::string& reason, Duration age) {
  absent.insert(child);
  dismissal_times_.push_back(time - age);
  proto::RunStatus::Process& process = *status.add_dismissed() = Describe(child);
  process.set_state(reason);
  if (proto::Event::Reason typed{};
      proto::Event::Reason_Parse(absl::AsciiStrToUpper(reason), &typed)) {
    process.set_reason(typed);
  }
  return process;
}

proto::RunStatus::Process FakeRun::Describe(size_t child) const {
  proto::RunStatus::Process process;
  process.set_name(child_list_.Name(child));
  process.set_pid(pid(child));
  process.set_host("here");
  if (child_list_.IsShard(child)) process.set_shard(child_list_.ShardIndex(child));
  return process;
}

int FakeRun::Sent(size_t child, int signal) const { return signals_.count({child, signal}); }

bool FakeRun::Said(std::string_view part) const {
  return std::ranges::any_of(lines, [&](const auto& line) { return line.find(part) != line.npos; });
}

int FakeRun::exit_status() const {
  return manager->conclusion() ? manager->conclusion()->exit_status : -1;
}

Result<int64_t> FakeRun::Start(size_t child) {
  ++starts_[child];
  PAWL_RETURN_IF_ERROR(start_failure);
  return pids_[child] = next_pid_++;
}

void FakeRun::Signal(size_t child, int signal) {
  signals_.emplace(child, signal);
  if (signal == SIGKILL) dying_.insert(child);
}

int64_t FakeRun::GroupOf(int64_t pid) {
  if (grandchildren.contains(pid)) return grandchildren[pid];
  const bool runs = std::ranges::any_of(pids_, [&](const auto& p) { return p.second == pid; });
  return runs ? pid : -1;
}

}  // namespace pawl::run
