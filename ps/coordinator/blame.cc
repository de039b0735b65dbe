#include "ps/coordinator/blame.h"

#include <algorithm>

namespace pawl {

using proto::Event;

Blame::SliceRuling Blame::JudgeSlice(const Plan& plan, const Assignment& lost,
                                     Event::Reason reason) {
  const proto::Task& task = lost.task;
  if (!IsOneOf(reason, Event::DISCONNECTED, Event::ERROR, Event::STALLED) ||
      lost.standing == TaskStanding::kBeaten || lost.work != Work::kComputing ||
      task.kind() == proto::Task::INITIALIZE) {
    return SliceRuling::kInnocent;
  }
  int victims = 0;
  const auto [first, end] = plan.SlicesOf(task);
  for (uint32_t slice = first; slice < end; ++slice) {
    victims = std::max(victims, ++victims_[{BatchOf(task), task.kind(), slice}]);
  }
  if (victims >= kVictimsOfOneSlice) return SliceRuling::kGuilty;
  if (victims < kVictimsOfOneSlice - 1 || end - first == 1) return SliceRuling::kInnocent;
  troubled_step_ = task.step();
  return SliceRuling::kSplit;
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

void Blame::OnCommit(uint64_t batch) {
  victims_.erase(victims_.lower_bound({batch, 0, 0}), victims_.lower_bound({batch + 1, 0, 0}));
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
