#include "ps/coordinator/audits/auditor.h"

#include <algorithm>
#include <cmath>

#include "common/base/limits.h"
#include "common/base/strings.h"
#include "ps/coordinator/rounds/describe_slice.h"

namespace pawl {
namespace {

using Kind = Dispute::Finding::Kind;
using proto::Event;

constexpr uint64_t kMostStepsBetweenChecksOfNewWorkers = 100;
constexpr std::string_view kCausesOfDisagreement =
    "other data, other code, state that earlier tasks left behind, or a faulty device";
constexpr std::string_view kRemedyForState =
    "If the model keeps state outside its tensors, as dynamic RoPE does, reset that at the start "
    "of each task or set faults.audit = 0";

}  // namespace

Status Auditor::Check(const proto::Hello& hello) const {
  const auto found = convicted_.find(hello.name());
  if (found == convicted_.end() || hello.has_shard()) return {};
  return Status::Failed(fmt::format("{} was refused, since {}", hello.name(), found->second));
}

void Auditor::AddWorker(Incarnation id, const proto::Hello& hello) {
  workers_[id] = {hello.name(), hello.host(), fmt::format("{} on {}", hello.pid(), hello.host()),
                  hello.model().arithmetic()};
  absent_since_.erase(hello.name());
}

void Auditor::RemoveWorker(Incarnation id) {
  workers_.erase(id);
  new_workers_.erase(id);
  absences_known_ = false;
  if (audit_) audit_->OnRemoval(id);
}

void Auditor::BeginGeneration(std::shared_ptr<const Plan> plan, TrainState& state) {
  audit_.reset();
  plan_ = std::move(plan);
  stopped_ = stopped_ || share() < 0 || plan_->async();
  next_check_of_new_workers_ = 0;
  absences_known_ = false;
  std::erase_if(state.unaudited, [&](const auto& entry) {
    return cleared_steps_.contains(entry.first) &&
           entry.second.step() < cleared_steps_.at(entry.first);
  });
  for (auto& [name, steps] : cleared_steps_) steps = std::min(steps, state.step);
}

void Auditor::OnDealt(Time now, Incarnation worker, const proto::Task& task) {
  if (task.kind() != proto::Task::TRAIN || task.audit() == proto::Task::DRY_RUN) return;
  // Even if another worker finishes first, some of this one's parcels may count.
  if (share() > 0) contributors_.emplace(workers_.at(worker).name, workers_.at(worker).process);
  if (audit_) audit_->OnDealt(now);
}

bool Auditor::OnAnswer(Incarnation worker, const Assignment& answered,
                       const proto::TaskResult& result) {
  const proto::Task& task = answered.task;
  if (task.kind() != proto::Task::TRAIN) return false;
  if (result.outcome() == proto::TaskResult::DONE && !workers_.at(worker).checked)
    new_workers_.insert(worker);
  const bool dry = task.audit() == proto::Task::DRY_RUN;
  if (!audit_ || board_.IsExpired(answered) || task.step() != step_ || task.attempt() != attempt_ ||
      (!dry && !answered.current())) {
    return false;
  }
  // A step that is tried again and again makes no progress.
  return audit_->OnResult(worker, task, result) && dry && attempt_ < 2;
}

void Auditor::OnReport(const proto::WorkerReport& report) {
  if (leftover_.empty()) leftover_ = report.leftover().substr(0, kMaxNameBytes);
}

void Auditor::OnFinish(const TrainState& state) {
  for (const auto& [worker, entry] : state.unaudited) {
    WarnOfUnaudited(entry, "at the end no worker with the same arithmetic had agreed with it");
  }
}

void Auditor::BeginAttempt(uint64_t step, uint32_t attempt) {
  step_ = step;
  attempt_ = attempt;
  audit_.reset();
  contributors_.clear();
  reported_ = false;
  if (const auto scope = ScopeOf(step)) audit_.emplace(*plan_, timing_, board_, workers_, *scope);
}

std::optional<StepAudit::Scope> Auditor::ScopeOf(uint64_t step) const {
  if (stopped_) return std::nullopt;
  if (share() > 0 && step + 1 == plan_->batching.total_steps())
    return StepAudit::Scope::kAllWorkers;
  const auto audits_before = [&](uint64_t step) {
    return std::floor(static_cast<double>(step) * share());
  };
  if (audits_before(step + 1) > audits_before(step)) return StepAudit::Scope::kIdleWorkers;
  if (step >= next_check_of_new_workers_ && !new_workers_.empty())
    return StepAudit::Scope::kNewWorkers;
  return std::nullopt;
}

CommitGuard::Ruling Auditor::Judge(Time now, const TrainState& state) {
  if (!audit_) return Ruling::kCommit;
  const StepAudit::Outcome outcome = audit_->Advance(now);
  if (outcome == StepAudit::Outcome::kSpoilt) return Ruling::kTryAgain;
  if (outcome == StepAudit::Outcome::kPending) return Ruling::kWait;
  if (audit_->finding() && !std::exchange(reported_, true)) Report(*audit_->finding(), state);
  return conviction_ ? Ruling::kWait : Ruling::kCommit;
}

void Auditor::OnCommit(Time now, TrainState& state) {
  for (const auto& [name, process] : contributors_) {
    if (state.unaudited.contains(name)) continue;
    proto::Unaudited& entry = state.unaudited[name];
    entry.set_worker(name);
    entry.set_step(step_);
    entry.set_process(process);
  }
  if (audit_) {
    for (auto& [id, worker] : workers_) {
      worker.checked = worker.checked || audit_->checked().contains(id);
      if (worker.checked) new_workers_.erase(id);
      if (share() <= 0 || !audit_->passed().contains(id)) continue;
      const auto cleared = state.unaudited.extract(worker.name);
      if (cleared && cleared.mapped().process() != worker.process)
        WarnOfUnaudited(cleared.mapped(),
                        "that process has ended, and only its successor has passed");
      cleared_steps_[worker.name] = step_ + 1;
    }
    checks_of_new_workers_ =
        std::min(2 * checks_of_new_workers_ + 1, kMostStepsBetweenChecksOfNewWorkers);
    next_check_of_new_workers_ = step_ + checks_of_new_workers_;
    audit_.reset();
  }
  if (stopped_ || share() <= 0) state.unaudited.clear();
  ForgetTheAbsent(now, state);
}

// A worker that does not return can never be audited, and must not keep a checkpoint for ever.
void Auditor::ForgetTheAbsent(Time now, TrainState& state) {
  if (!std::exchange(absences_known_, true)) {
    std::set<std::string_view> present;
    for (const auto& [id, worker] : workers_) present.insert(worker.name);
    const auto note_absences = [&](const auto& by_name) {
      for (const auto& entry : by_name) {
        if (!present.contains(entry.first)) absent_since_.emplace(entry.first, now);
      }
    };
    note_absences(state.unaudited);
    note_absences(cleared_steps_);
  }
  std::vector<std::string> gone;
  for (const auto& [name, since] : absent_since_) {
    if (now - since > timing_.startup_timeout) gone.push_back(name);
  }
  for (const std::string& name : gone) {
    if (const auto work = state.unaudited.extract(name))
      WarnOfUnaudited(work.mapped(), "it has left the run");
    cleared_steps_.erase(name);
    absent_since_.erase(name);
  }
}

void Auditor::Report(const Dispute::Finding& finding, const TrainState& state) {
  const bool of_weights = finding.output >= plan_->outputs();
  const std::string what = of_weights ? "the weight" : plan_->DescribeOutput(finding.output);
  const std::string where = DescribeSlice(*plan_, audit_->disputed_task());
  const std::string names = ListNames(finding.workers);
  bool repeatable = finding.kind != Kind::kNotRepeatable;
  std::string difference;
  std::string detail;
  if (finding.kind == Kind::kNotRepeatable) {
    detail = fmt::format(
        "{} computed {} twice, and {} differed. The usual causes are a generator that is not "
        "seeded from the task, state outside the model's tensors, and a kernel that is not "
        "deterministic; a failing device is possible. A fault can now change the result, and "
        "audits stop",
        names, where, what);
  } else if (finding.kind == Kind::kUndecided) {
    if (!MarkAsNamed(finding.workers)) return;
    detail = fmt::format(
        "{} disagree on {} for {}, and each repeats its own. One has {}, and it takes a majority "
        "of workers with the same arithmetic to tell which",
        names, what, where, kCausesOfDisagreement);
  } else {
    difference = fmt::format("{} for {} is not the same on {} as on {}", what, where, names,
                             ListNames(finding.majority));
    detail = fmt::format("{}. It has {}", difference, kCausesOfDisagreement);
    if (!leftover_.empty()) {
      repeatable = false;
      detail = fmt::format(
          "{}. The likely cause is '{}', which tasks change and which is not in the model's "
          "state_dict; a faulty device is possible. Nobody is evicted, the result may be wrong, "
          "and "
          "audits stop",
          difference, leftover_);
    } else if (share() <= 0) {
      detail += "; set faults.audit to have such a worker evicted";
    } else if (MayConvict(finding.workers.size())) {
      detail += fmt::format(". An audit cannot tell these apart. {}", kRemedyForState);
    } else {
      repeatable = false;
      detail += fmt::format(
          ". More workers have now been outvoted than agree, so the job is the likely cause, "
          "unless one faulty device keeps returning under new names. {}. Nobody else is evicted, "
          "the result may be wrong, and audits stop",
          kRemedyForState);
    }
  }
  Event& event = outbox_.Emit(repeatable ? Event::AUDIT_FAILED : Event::NOT_REPEATABLE);
  event.set_step(step_);
  event.set_tensor(of_weights ? "" : plan_->OutputName(finding.output));
  event.set_detail(detail);
  if (repeatable) {
    for (const Incarnation id : finding.workers) event.add_workers(workers_.at(id).name);
    std::sort(event.mutable_workers()->begin(), event.mutable_workers()->end());
  }
  stopped_ = !repeatable || share() <= 0;
  if (!stopped_ && finding.kind == Kind::kOutvoted)
    Convict(finding.workers, "it failed an audit: " + difference, state);
}

// A vote assumes that most workers are right. State that earlier tasks left behind looks like a
// faulty device in any one vote, but it may have each replacement outvoted too, without end.
bool Auditor::MayConvict(size_t outvoted) const {
  return convicted_.size() + outvoted <= workers_.size() - outvoted;
}

bool Auditor::MarkAsNamed(const std::vector<Incarnation>& workers) {
  bool any_new = false;
  for (const Incarnation id : workers) {
    if (!std::exchange(workers_.at(id).named, true)) any_new = true;
  }
  return any_new;
}

void Auditor::Convict(const std::vector<Incarnation>& workers, const std::string& why,
                      const TrainState& state) {
  Conviction& conviction = conviction_.emplace(Conviction{{}, step_});
  for (const Incarnation id : workers) {
    const std::string& name = workers_.at(id).name;
    convicted_[name] = why;
    conviction.verdicts.push_back({id, Event::BAD_GRADIENT, why, /*convicted=*/true});
    if (state.unaudited.contains(name))
      conviction.trusted_steps =
          std::min(conviction.trusted_steps, state.unaudited.at(name).step());
  }
}

std::string Auditor::ListNames(const std::vector<Incarnation>& workers) const {
  std::set<std::string> names;
  for (const Incarnation id : workers) names.insert(workers_.at(id).name);
  return ListFew(std::vector(names.begin(), names.end()));
}

void Auditor::WarnOfUnaudited(const proto::Unaudited& entry, std::string_view why) {
  outbox_.Note(fmt::format("warning: no audit vouches for what {} gave from step {} on: {}",
                           entry.worker(), entry.step(), why));
}

}  // namespace pawl
