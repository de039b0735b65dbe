#include "tools/pawl/run/policy/watchdog.h"

#include <algorithm>

namespace pawl::run {

using proto::Event;
using Listed = proto::RunStatus::Process;

Watchdog::Watchdog(ChildList child_list, const Timing& timing, std::string host,
                   std::function<int64_t(int64_t)> group_of)
    : child_list_(std::move(child_list)),
      timing_(timing),
      host_(std::move(host)),
      group_of_(std::move(group_of)),
      clock_(2 * timing.beat),
      children_(child_list_.size()),
      deaths_(child_list_.size()) {}

void Watchdog::Observe(Time monotonic) {
  clock_.Observe(monotonic);
  monotonic_ = monotonic;
}

void Watchdog::OnStart(size_t child, int64_t pid) {
  children_[child] = {
      .pid = pid, .dismissals_count_after = monotonic_, .absent_since = clock_.now()};
  if (child_list_.IsCoordinator(child)) silent_since_ = clock_.now();
}

void Watchdog::OnExit(size_t child, bool tell) {
  if (child_list_.IsCoordinator(child)) {
    OnSilence();
  } else if (tell && children_[child].pid != 0) {
    NoteDeath(child);
  }
  children_[child].pid = 0;
}

void Watchdog::NoteDeath(size_t child) {
  const Watched& watched = children_[child];
  Listed process;
  process.set_host(host_);
  // It may have joined since the last status.
  process.set_pid(watched.member_pid != 0 ? watched.member_pid : watched.pid);
  // In one host's part, a member of another name may be another container's.
  const bool own_name = child_list_.whole && !watched.member_name.empty();
  process.set_name(own_name ? watched.member_name : child_list_.Name(child));
  if (child_list_.IsShard(child)) {
    process.set_shard(child_list_.ShardIndex(child));
    process.set_replica(child_list_.Replica(child));
  }
  deaths_[child] = {std::move(process), monotonic_};
}

std::vector<Listed> Watchdog::Deaths() const {
  std::vector<Listed> dead;
  for (const std::optional<Death>& death : deaths_) {
    // By then the coordinator has found out for itself.
    if (death && monotonic_ - death->time <= timing_.heartbeat_timeout + timing_.reconnect)
      dead.push_back(death->process);
  }
  return dead;
}

void Watchdog::OnSilence() {
  answered_ = false;
  ending_ = false;
  for (Watched& watched : children_) watched.member = false;
}

void Watchdog::OnPause(size_t child, bool paused) {
  children_[child].paused_since = paused ? std::optional(clock_.now()) : std::nullopt;
}

void Watchdog::OnStatus(const proto::RunStatus& status, Time asked) {
  if (!answered_) {
    for (Watched& watched : children_) watched.absent_since = clock_.now();
  }
  answered_ = true;
  ending_ = status.ending();
  silent_since_ = clock_.now();
  NoteMembers(status, asked);
  for (std::optional<Death>& death : deaths_) {
    const auto is_dead = [&](const Listed& member) {
      return member.pid() == death->process.pid() && member.host() == host_;
    };
    if (death && asked >= death->time && std::ranges::none_of(status.members(), is_dead))
      death.reset();
  }
  for (const Listed& dismissed : status.dismissed()) {
    const bool is_back = std::ranges::any_of(status.members(), [&](const Listed& member) {
      return member.pid() == dismissed.pid() && member.host() == dismissed.host() &&
             (child_list_.whole || member.name() == dismissed.name());
    });
    if (!is_back) NoteDismissal(dismissed);
    if (dismissed.convicted()) NoteConviction(dismissed);
  }
}

std::optional<size_t> Watchdog::FindByGroup(const Listed& process) const {
  if (process.host() != host_ || process.pid() <= 0) return std::nullopt;
  const int64_t group = group_of_(process.pid());
  const auto found = std::ranges::find(children_, group, &Watched::pid);
  if (group <= 0 || found == children_.end()) return std::nullopt;
  const size_t child = found - children_.begin();
  if (child_list_.whole) return child;
  // Containers may share a host name, and number their processes alike.
  const bool fits = child_list_.IsShard(child)
                        ? process.has_shard() && process.shard() == child_list_.ShardIndex(child) &&
                              process.replica() == child_list_.Replica(child)
                        : !process.has_shard() &&
                              (!found->goes_by_name || process.name() == child_list_.Name(child));
  return fits ? std::optional(child) : std::nullopt;
}

// Covers a worker that runs in a container or has left its group, and one that has just died.
std::optional<size_t> Watchdog::FindByName(const Listed& process) const {
  if (process.has_shard()) return std::nullopt;
  for (size_t child = child_list_.shards; child < child_list_.size(); ++child) {
    const int64_t pid = children_[child].member_pid;
    const bool same_process = pid != 0 && process.pid() == pid && process.host() == host_ &&
                              (child_list_.whole || !children_[child].goes_by_name);
    if (same_process || process.name() == child_list_.Name(child)) return child;
  }
  return std::nullopt;
}

void Watchdog::NoteMembers(const proto::RunStatus& status, Time asked) {
  for (Watched& watched : children_) watched.member = false;
  other_workers_ = 0;
  for (const Listed& member : status.members()) {
    const std::optional<size_t> by_group = FindByGroup(member);
    const std::optional<size_t> child = by_group ? by_group : FindByName(member);
    if (!child) {
      if (!member.has_shard()) ++other_workers_;
      continue;
    }
    Watched& watched = children_[*child];
    watched.member = watched.joined = true;
    watched.absent_since = clock_.now();
    if (!by_group) continue;
    watched.member_pid = member.pid();
    watched.member_name = member.name();
    watched.goes_by_name = watched.goes_by_name || member.name() == child_list_.Name(*child);
    watched.dismissals_count_after = std::max(watched.dismissals_count_after, asked);
    watched.dismissal.reset();
  }
}

void Watchdog::NoteDismissal(const Listed& process) {
  const std::optional<size_t> child = FindByGroup(process);
  if (!child) return;
  Watched& watched = children_[*child];
  const Time dismissed_at = monotonic_ - FromSeconds(process.for_seconds());
  if (watched.dismissal || dismissed_at < watched.dismissals_count_after) return;

  const Event::Reason reason = process.reason();
  const bool stuck =
      reason == Event::HEARTBEAT || reason == Event::STALLED || reason == Event::UNREACHABLE;
  watched.dismissal = {
      *child, stuck ? reason : Event::ERROR,
      fmt::format("it was {} ({}){}{}", child_list_.IsShard(*child) ? "declared lost" : "evicted",
                  process.state(), process.detail().empty() ? "" : ": ", process.detail())};
  watched.dismissal_due = clock_.now() + (stuck ? Duration() : kExitGrace);
}

// The child has usually exited by now, and then only its name or its last pid identifies it.
void Watchdog::NoteConviction(const Listed& process) {
  const std::optional<size_t> by_group = FindByGroup(process);
  const std::optional<size_t> child = by_group ? by_group : FindByName(process);
  if (child && !children_[*child].member) children_[*child].conviction = process.detail();
}

std::optional<Watchdog::Kill> Watchdog::Judge(size_t child) const {
  const Watched& watched = children_[child];
  const Time now = clock_.now();
  if (watched.dismissal && now >= watched.dismissal_due) return watched.dismissal;
  if (child_list_.IsCoordinator(child)) {
    const Duration limit = !answered_
                               ? timing_.shard_timeout
                               : timing_.heartbeat_timeout + (ending_ ? kExitGrace : Duration());
    if (now - silent_since_ >= limit) {
      return Kill{child, Event::HEARTBEAT,
                  "the coordinator did not answer for " + FormatDuration(limit)};
    }
  }
  if (watched.member) return std::nullopt;
  if (watched.paused_since && now - *watched.paused_since >= timing_.heartbeat_timeout) {
    return Kill{child, Event::HEARTBEAT,
                "it was frozen for " + FormatDuration(timing_.heartbeat_timeout)};
  }
  const Duration limit =
      child_list_.IsShard(child) ? timing_.shard_timeout : timing_.startup_timeout;
  if (answered_ && !ending_ && silent_since_ - watched.absent_since >= limit) {
    return Kill{child, Event::STALLED, "it did not join the run within " + FormatDuration(limit)};
  }
  return std::nullopt;
}

std::vector<Watchdog::Kill> Watchdog::TakeKills() {
  std::vector<Kill> kills;
  for (size_t child = 0; child < children_.size(); ++child) {
    if (children_[child].pid == 0) continue;
    if (std::optional<Kill> kill = Judge(child)) {
      kills.push_back(*std::move(kill));
      children_[child].pid = 0;
    }
  }
  return kills;
}

}  // namespace pawl::run
