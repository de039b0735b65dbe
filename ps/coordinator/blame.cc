#include "ps/coordinator/blame.h"

#include <algorithm>

#include "common/base/limits.h"

namespace pawl {
namespace {

using proto::Event;

constexpr int kDeathsOfAGuiltySlice = 3;
constexpr int kFailuresOfAWorkerOnTrial = 2;
constexpr int kFailuresOfAHostOnTrial = 3;

}  // namespace

Blame::SliceRuling Blame::OnLoss(Time now, const Plan& plan, const Member& worker,
                                 const Assignment& lost, Event::Reason reason) {
  const proto::Task& task = lost.task;
  if (!IsOneOf(reason, Event::DISCONNECTED, Event::ERROR, Event::STALLED) ||
      lost.work != Work::kComputing || task.kind() == proto::Task::INITIALIZE) {
    return SliceRuling::kInnocent;
  }
  // Workers that are started by hand have a new name each time.
  if (worker_failures_.size() >= kMaxWorkers) worker_failures_.clear();
  if (host_failures_.size() >= kMaxWorkers) host_failures_.clear();
  ++worker_failures_[worker.name].count;
  ++host_failures_[worker.host].count;
  ReviewAll();
  if (lost.standing == TaskStanding::kBeaten) return SliceRuling::kInnocent;

  bool guilty = false;
  const auto [first, end] = plan.SlicesOf(task);
  for (uint32_t slice = first; slice < end; ++slice) {
    Toll& toll = tolls_[{BatchOf(task), task.kind(), slice}];
    toll.workers.insert(worker.name);
    toll.hosts.insert(worker.host);
    // Backups that die together may share any cause. Deaths are not always judged in their order.
    const Time died = worker.disconnected.value_or(now);
    const auto overlaps = [&](const auto& other) {
      return lost.handed < other.second && other.first < died;
    };
    if (std::ranges::any_of(toll.held, overlaps)) continue;
    toll.held.emplace_back(lost.handed, died);
    if (reason == Event::STALLED) ++toll.stalls;
    if (proven_.contains(worker.id)) toll.proven_workers.insert(worker.name);
    guilty = guilty || IsGuilty(toll, plan, worker.id);
  }
  if (end - first == 1) return guilty ? SliceRuling::kGuilty : SliceRuling::kInnocent;
  if (Deaths(task) < kDeathsOfAGuiltySlice - 1) return SliceRuling::kInnocent;
  troubled_step_ = task.step();
  return SliceRuling::kSplit;
}

// Either workers that were well have died of it, or nobody is left who would be a better witness.
bool Blame::IsGuilty(const Toll& toll, const Plan& plan, Incarnation victim) const {
  bool untried_host = false;
  bool better_witness = false;
  for (const auto& [id, member] : roster_.members()) {
    if (member.shard || member.disconnected || id == victim || toll.workers.contains(member.name))
      continue;
    untried_host = untried_host || !toll.hosts.contains(member.host);
    // One that is in its first task may yet prove itself.
    const bool promising = board_.TaskOf(id) != nullptr && !worker_failures_.contains(member.name);
    better_witness = better_witness || proven_.contains(id) || promising;
  }
  if (std::ssize(toll.proven_workers) >= kDeathsOfAGuiltySlice)
    return toll.hosts.size() > 1 || !untried_host;
  const size_t expected = std::min<size_t>(kDeathsOfAGuiltySlice, plan.job.cluster().workers());
  return toll.deaths() >= kDeathsOfAGuiltySlice && toll.workers.size() >= expected &&
         !untried_host && !better_witness;
}

std::vector<std::string> Blame::OnSuccess(const Member& worker, const proto::Task& task) {
  // A run may wait for files for days, and the deaths of that time have no one cause.
  if (task.kind() == proto::Task::SURVEY) tolls_.erase({task.step(), task.kind(), 0});
  if (IsOneOf(task.kind(), proto::Task::INITIALIZE, proto::Task::SURVEY)) return {};
  proven_.insert(worker.id);
  if (worker_failures_.erase(worker.name) + host_failures_.erase(worker.host) > 0) ReviewAll();
  std::vector<std::string> warnings;
  const auto name_those_on_trial = [&](auto& failures_by_name, int limit, std::string_view prefix) {
    for (auto& [name, failures] : failures_by_name) {
      if (failures.count < limit || std::exchange(failures.named, true)) continue;
      warnings.push_back(
          fmt::format("warning: {}{} has failed in {} tasks in a row while {} works, so no step "
                      "waits for it until it has finished one",
                      prefix, name, failures.count, worker.name));
    }
  };
  // While a slice may yet be the cause, a success elsewhere says little.
  if (tolls_.empty() || !TollsOf(task).empty()) {
    name_those_on_trial(worker_failures_, kFailuresOfAWorkerOnTrial, "");
    name_those_on_trial(host_failures_, kFailuresOfAHostOnTrial, "host ");
  }
  return warnings;
}

int Blame::Deaths(const proto::Task& task) const {
  int deaths = 0;
  for (const Toll* toll : TollsOf(task)) deaths = std::max(deaths, toll->deaths());
  return deaths;
}

int Blame::Stalls(const proto::Task& task) const {
  int stalls = 0;
  for (const Toll* toll : TollsOf(task)) stalls = std::max(stalls, toll->stalls);
  return stalls;
}

int Blame::Rank(Incarnation id, const proto::Task& task) const {
  // Each outweighs all that come before it.
  enum { kDiedOfIt = 1, kSameHost = 2, kUnproven = 4, kOnTrial = 8 };
  // No step waits for a batch of async mode.
  int rank = !task.has_batch() && on_trial_.contains(id) ? kOnTrial : 0;
  for (const Toll* toll : TollsOf(task)) {
    const Member& worker = roster_.members().at(id);
    if (toll->workers.contains(worker.name)) rank |= kDiedOfIt;
    if (toll->hosts.contains(worker.host)) rank |= kSameHost;
    if (!proven_.contains(id)) rank |= kUnproven;
  }
  return rank;
}

bool Blame::OnLossInDuty(const Plan& plan, const Member& worker, uint64_t step) {
  if (std::exchange(duty_step_, step) != step) lost_in_duty_.clear();
  if (lost_in_duty_.count(worker.name) < kDeathsOfAGuiltySlice) lost_in_duty_.insert(worker.name);
  const std::set<std::string> names(lost_in_duty_.begin(), lost_in_duty_.end());
  return lost_in_duty_.size() >= kDeathsOfAGuiltySlice &&
         names.size() >= std::min<size_t>(kDeathsOfAGuiltySlice, plan.job.cluster().workers());
}

void Blame::OnRemoval(Incarnation worker) {
  proven_.erase(worker);
  on_trial_.erase(worker);
}

void Blame::Review(const Member& worker) {
  const auto has_failed = [](const auto& failures, const std::string& name, int times) {
    return failures.contains(name) && failures.at(name).count >= times;
  };
  on_trial_.erase(worker.id);
  if (has_failed(worker_failures_, worker.name, kFailuresOfAWorkerOnTrial) ||
      has_failed(host_failures_, worker.host, kFailuresOfAHostOnTrial)) {
    on_trial_.insert(worker.id);
  }
}

void Blame::ReviewAll() {
  for (const auto& [id, member] : roster_.members()) {
    if (!member.shard) Review(member);
  }
}

std::vector<const Blame::Toll*> Blame::TollsOf(const proto::Task& task) const {
  const uint64_t first = uint64_t{task.slice()} << task.level();
  const auto end =
      tolls_.lower_bound({BatchOf(task), task.kind(), first + (uint64_t{1} << task.level())});
  std::vector<const Toll*> tolls;
  for (auto toll = tolls_.lower_bound({BatchOf(task), task.kind(), first}); toll != end; ++toll)
    tolls.push_back(&toll->second);
  return tolls;
}

Blame::Remedy Blame::ChooseRemedy(const proto::FaultSettings& faults, Event::Reason reason,
                                  bool contributed) {
  if (reason != Event::BAD_GRADIENT) {
    if (faults.on_worker_loss() == proto::FaultSettings::CONTINUE) return Remedy::kNone;
    if (!contributed) return Remedy::kRedoStep;
    // Frequent losses must not starve the run.
    if (rolled_back_) return Remedy::kRedoStepAndSave;
  }
  rolled_back_ = true;
  return Remedy::kRollBack;
}

void Blame::OnCommit(const Plan& plan, uint64_t batch) {
  // Async mode commits its batches in any order.
  tolls_.erase(tolls_.lower_bound({plan.async() ? batch : 0, 0, 0}),
               tolls_.lower_bound({batch + 1, 0, 0}));
}

void Blame::NoteFault(std::string fault, bool is_error) {
  if (is_error) last_error_ = fault;
  last_fault_ = std::move(fault);
}

std::string Blame::DescribeFaults() const {
  std::string text = last_fault_.empty() ? "" : "; the last fault: " + last_fault_;
  if (!last_error_.empty() && last_error_ != last_fault_)
    text += "; the last error: " + last_error_;
  return text;
}

}  // namespace pawl
