#include "ps/coordinator/audits/step_audit.h"

#include <algorithm>

namespace pawl {
namespace {

constexpr size_t kMostVoters = 5;
// A job whose kernels give one of two results at random outvotes a worker once in 4,000 disputes.
constexpr size_t kVotesToConvict = 5;
constexpr size_t kVotesToWarn = 2;

}  // namespace

StepAudit::StepAudit(const Plan& plan, const Timing& timing, TaskBoard& board,
                     const Auditees& workers, Scope scope)
    : plan_(plan), timing_(timing), board_(board), workers_(workers), scope_(scope) {
  board_.RequestHashes();
}

bool StepAudit::OnResult(Incarnation worker, const proto::Task& task,
                         const proto::TaskResult& result) {
  const bool dry = task.audit() == proto::Task::DRY_RUN;
  if (dry && awaited_.erase({worker, task.slice()}) == 0) return false;
  Hashes hashes(result.hashes().begin(), result.hashes().end());
  if (result.outcome() != proto::TaskResult::DONE || hashes.size() != plan_.outputs() + 1) {
    LoseVoter(worker);
  } else if (!dry) {
    slices_[task.slice()] = {task, worker, {{worker, std::move(hashes)}}};
  } else if (dispute_) {
    dispute_->Add(worker, std::move(hashes));
  } else {
    slices_.at(task.slice()).results.emplace_back(worker, std::move(hashes));
  }
  return true;
}

void StepAudit::OnRemoval(Incarnation worker) {
  std::erase_if(awaited_, [&](const auto& entry) { return entry.first == worker; });
  LoseVoter(worker);
}

void StepAudit::LoseVoter(Incarnation worker) {
  if (parties_.contains(worker)) {
    lost_a_vote_ = true;
  } else if (dispute_) {
    dispute_->RemoveVoter(worker);
  }
}

StepAudit::Outcome StepAudit::Advance(Time now) {
  if (stage_ == Stage::kGathering) {
    stage_.Become(Stage::kComparing);
    patience_ = 3 * (now - began_.value_or(now)) + timing_.grace;
    asked_ = now;
    AskForChecks();
  }
  // A slow worker holds the run up only where a conviction may depend on it.
  const bool must_wait = scope_ == Scope::kAllWorkers || (convicts() && dispute_);
  const bool overdue = !must_wait && now - asked_ > patience_;
  if (stage_ == Stage::kComparing && (awaited_.empty() || overdue)) {
    awaited_.clear();
    Compare();
    stage_.Become(dispute_ ? Stage::kDisputing : Stage::kOver);
  } else if (stage_ == Stage::kDisputing && !lost_a_vote_ && awaited_.empty()) {
    finding_ = dispute_->Judge();
  } else if (stage_ == Stage::kDisputing && overdue) {
    lost_a_vote_ = true;
  }
  if (stage_ == Stage::kDisputing) {
    if (lost_a_vote_ && convicts()) return Outcome::kSpoilt;
    if (lost_a_vote_ || finding_) {
      stage_.Become(Stage::kOver);
    } else if (awaited_.empty()) {
      asked_ = now;
      for (const Incarnation voter : dispute_->voters()) Ask(voter, disputed_slice_);
    }
  }
  return stage_ == Stage::kOver ? Outcome::kOver : Outcome::kPending;
}

bool StepAudit::IsAvailable(Incarnation worker) const {
  return scope_ == Scope::kAllWorkers || board_.IsIdle(worker);
}

void StepAudit::Ask(Incarnation worker, uint32_t slice) {
  if (awaited_.emplace(worker, slice).second) board_.RequestDryRun(worker, slice);
}

void StepAudit::AskForChecks() {
  std::map<std::string_view, std::vector<Incarnation>> by_arithmetic;
  for (const bool trained : {true, false}) {
    for (const auto& [id, worker] : workers_) {
      if (board_.HasTrained(id) != trained || !IsAvailable(id)) continue;
      // A first task may take minutes, so one that has not trained is asked only if it is needed.
      std::vector<Incarnation>& alike = by_arithmetic[worker.arithmetic];
      if (trained || alike.size() == 1 || scope_ == Scope::kAllWorkers) alike.push_back(id);
    }
  }
  for (auto& [arithmetic, alike] : by_arithmetic) AskWithin(std::move(alike));
}

// The workers stand in a ring, by host. Each is checked by the one that is a whole host further on.
void StepAudit::AskWithin(std::vector<Incarnation> alike) {
  const auto host_of = [&](Incarnation id) -> const std::string& { return workers_.at(id).host; };
  std::ranges::stable_sort(alike, {}, host_of);
  size_t largest_host = 0;
  std::map<std::string_view, size_t> workers_by_host;
  for (const Incarnation id : alike)
    largest_host = std::max(largest_host, ++workers_by_host[host_of(id)]);
  const size_t shift = largest_host < alike.size() ? largest_host : 1;

  std::set<Incarnation> covered;
  const auto needs_check = [&](Incarnation id) {
    return !covered.contains(id) && (scope_ != Scope::kNewWorkers || !workers_.at(id).checked);
  };
  std::optional<uint32_t> any_slice;
  for (const auto& [index, slice] : slices_) {
    const auto author = std::ranges::find(alike, slice.author);
    if (author == alike.end()) continue;
    any_slice = index;
    if (scope_ == Scope::kNewWorkers && !needs_check(*author)) continue;
    const Incarnation checker = alike[(author - alike.begin() + shift) % alike.size()];
    Ask(checker, index);
    covered.insert({*author, checker});
  }
  for (const Incarnation id : alike) {
    if (any_slice && needs_check(id)) Ask(id, *any_slice);
  }
}

void StepAudit::Compare() {
  std::set<Incarnation> doubted;
  for (const auto& [index, slice] : slices_) {
    const Hashes& original = slice.results.front().second;
    for (const auto& [checker, hashes] : std::span(slice.results).subspan(1)) {
      if (hashes != original) {
        doubted.insert({slice.author, checker});
        if (!dispute_) OpenDispute(index);
      } else if (HasGradient(hashes)) {
        checked_.insert({slice.author, checker});
        if (checker != slice.author) passed_.insert({slice.author, checker});
      }
    }
  }
  for (const Incarnation worker : doubted) {
    checked_.erase(worker);
    passed_.erase(worker);
  }
}

void StepAudit::OpenDispute(uint32_t index) {
  const Slice& slice = slices_.at(disputed_slice_ = index);
  Dispute& dispute = dispute_.emplace(convicts() ? kVotesToConvict : kVotesToWarn);
  const auto differs = std::ranges::find_if(slice.results, [&](const auto& result) {
    return result.second != slice.results.front().second;
  });
  std::set<std::string_view> hosts;
  for (const auto& [worker, hashes] : {slice.results.front(), *differs}) {
    dispute.Add(worker, hashes);
    parties_.insert(worker);
    lost_a_vote_ = lost_a_vote_ || !workers_.contains(worker);
    if (!lost_a_vote_) hosts.insert(workers_.at(worker).host);
  }
  if (lost_a_vote_) return;
  for (const bool only_new_hosts : {true, false}) {
    for (const auto& [id, worker] : workers_) {
      if (dispute.voters().size() == kMostVoters) return;
      if ((!convicts() && !IsAvailable(id)) ||
          worker.arithmetic != workers_.at(slice.author).arithmetic)
        continue;
      if (hosts.insert(worker.host).second || !only_new_hosts) dispute.AddVoter(id);
    }
  }
}

// To agree on no gradient at all, as for a slice of weight 0, shows nothing.
bool StepAudit::HasGradient(const Hashes& hashes) const {
  for (size_t output = 0; output < plan_.outputs(); ++output) {
    if (hashes[output] != 0 && (output >= plan_.rules.size() || !plan_.rules[output].buffer()))
      return true;
  }
  return false;
}

}  // namespace pawl
