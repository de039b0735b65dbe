#include "ps/coordinator/stepper.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "ps/coordinator/schedule.h"

namespace pawl {
namespace {

// As torch.nn.utils.clip_grad_norm_ has it.
double ClipFactor(double limit, double squared_norm) {
  return limit > 0 ? std::min(1.0, limit / (std::sqrt(squared_norm) + 1e-6)) : 1.0;
}

}  // namespace

Stepper::Stepper(Outbox& outbox, TaskBoard& board, std::shared_ptr<const Plan> plan, uint64_t step,
                 std::optional<uint64_t> troubled_step)
    : outbox_(outbox),
      board_(board),
      plan_(std::move(plan)),
      step_(step),
      troubled_step_(troubled_step) {
  BeginStep();
}

std::optional<Verdict> Stepper::OnResult(const Member& worker, const proto::Task& task,
                                         const proto::TaskResult& result) {
  const auto [first, end] = plan_->SlicesOf(task);
  const auto listed = static_cast<uint32_t>(result.slices_size());
  if (result.outcome() == proto::TaskResult::NONFINITE && !evaluating_) {
    OnNonfiniteSlice(first + std::min(listed, end - first - 1), {worker.id, result.detail()},
                     worker.name);
  }
  if (result.outcome() != proto::TaskResult::DONE) return std::nullopt;

  for (uint32_t i = 0; first + i < end; ++i) {
    results_[first + i] =
        i < listed ? result.slices(static_cast<int>(i)) : proto::TaskResult::Slice();
  }
  // There are suspects only after the first attempt, when a task has one slice.
  const auto suspect = suspects_.find(first);
  if (evaluating_ && board_.complete()) EndEvaluation();
  if (suspect == suspects_.end()) return std::nullopt;
  const Suspect culprit = suspects_.extract(suspect).mapped();
  if (culprit.worker == worker.id) return std::nullopt;
  return Verdict{culprit.worker, proto::Event::BAD_GRADIENT,
                 fmt::format("it got NaN or infinity in {} for {}, which was finite on {}",
                             culprit.what, DescribeSlice(*plan_, task), worker.name)};
}

bool Stepper::IsReady(const Member& shard) const {
  const proto::ShardReport& report = shard.report;
  if (report.state() != proto::ShardReport::SERVING || !report.has_step() ||
      report.step() != step_ || !report.has_ready() || report.ready().attempt() != attempt_) {
    return false;
  }
  uint64_t chunks = 0;
  for (const uint32_t parcel : plan_->layout.ParcelsOf(*shard.shard)) {
    chunks += plan_->layout.parcels()[parcel].chunks;
  }
  return skipping_ || static_cast<uint64_t>(report.ready().squared_norms_size()) == chunks;
}

bool Stepper::TryCommit(const Roster& roster) {
  if (!at_barrier() || !failure_.ok()) return false;
  for (uint32_t shard = 0; shard < roster.shards(); ++shard) {
    if (!IsReady(*roster.shard(shard))) return false;
  }
  if (FollowCulprit(roster)) return false;
  const std::vector<double> squared_norms = SquaredNormsByTensor(roster);
  double total = 0;
  for (size_t tensor = 0; tensor < squared_norms.size(); ++tensor) {
    total += squared_norms[tensor];
    if (std::isfinite(total)) continue;
    if (std::exchange(sum_overflowed_, true)) {
      OnNonfinite(fmt::format("the slices' gradients of '{}' overflow when added at step {}",
                              plan_->model.tensors(static_cast<int>(tensor)).name(), step_));
    } else {
      VoidAttempt();
    }
    return false;
  }

  const proto::TrainSettings& train = plan_->job.train();
  proto::Commit& commit = commit_.emplace();
  commit.set_step(step_);
  commit.set_attempt(attempt_);
  commit.set_lr(LearningRate(plan_->job.optimizer(), step_, plan_->batching.total_steps()));
  if (train.clip_norm() > 0 && train.clip_scope() == proto::TrainSettings::TENSOR) {
    for (const double norm : squared_norms) commit.add_clip(ClipFactor(train.clip_norm(), norm));
  } else {
    commit.add_clip(ClipFactor(train.clip_norm(), total));
  }

  if (!skipping_) {
    const auto batch = static_cast<double>(plan_->batching.BatchSize(step_));
    loss_ = 0;
    for (uint32_t slice = 0; slice < results_.size(); ++slice) {
      *loss_ += results_[slice].loss() * (static_cast<double>(SliceSize(slice)) / batch);
    }
    if ((step_ + 1) % plan_->job.run().log_every_steps() == 0) {
      proto::Event& event = outbox_.Emit(proto::Event::STEP);
      event.set_step(step_ + 1);
      event.set_loss(*loss_);
      event.set_lr(commit.lr());
      event.set_grad_norm(std::sqrt(total));
      AddMeanMetrics(event);
    }
  }
  ++step_;
  BeginStep();
  return true;
}

void Stepper::VoidAttempt() {
  if (evaluating_ || skipping_ || done()) return;
  ++attempt_;
  revoked_tasks_.clear();
  news_ = true;
  OpenRound();
}

void Stepper::Revoke(const Assignment& assignment) {
  const proto::Task& task = assignment.task;
  if (assignment.expired || task.step() != step_ || task.attempt() != attempt_) return;
  revoked_tasks_.push_back(task.id());
  news_ = true;
}

void Stepper::Describe(proto::ShardOrder& order) const {
  if (commit_) *order.mutable_commit() = *commit_;
  order.set_step(step_);
  order.set_attempt(attempt_);
  if (skipping_) order.set_skip(true);
  order.mutable_revoked_tasks()->Add(revoked_tasks_.begin(), revoked_tasks_.end());
}

void Stepper::BeginStep() {
  attempt_ = 0;
  skipping_ = sum_overflowed_ = false;
  suspects_.clear();
  revoked_tasks_.clear();
  news_ = true;
  const uint64_t every = plan_->job.train().eval_every_steps();
  evaluating_ = plan_->model.eval_samples() > 0 && (step_ >= plan_->batching.total_steps() ||
                                                    (every > 0 && step_ > 0 && step_ % every == 0));
  OpenRound();
}

void Stepper::OpenRound() {
  if (done()) return board_.Close();
  proto::Task round;
  round.set_kind(evaluating_ ? proto::Task::EVALUATE : proto::Task::TRAIN);
  round.set_step(step_);
  round.set_attempt(attempt_);
  const uint32_t slices = evaluating_ ? plan_->batching.EvalSlices(plan_->model.eval_samples())
                                      : plan_->batching.Slices(step_);
  results_.resize(slices);
  if (!evaluating_) round.set_level(PresumLevel(slices));
  board_.Open(round, ((slices - 1) >> round.level()) + 1);
  for (const auto& [slice, suspect] : suspects_) board_.Avoid(slice, suspect.worker);
}

// The largest subtrees that leave the busiest worker no busier than single slices would. Workers
// that are missing count, so that one that returns finds work.
uint32_t Stepper::PresumLevel(uint32_t slices) const {
  if (attempt_ > 0 || step_ == troubled_step_ || plan_->NarrowsGradients()) return 0;
  const auto workers = std::max<uint64_t>({board_.workers(), plan_->job.cluster().workers(), 1});
  const auto busiest = [&](uint32_t level) {
    const uint64_t tasks = ((slices - 1) >> level) + 1;
    return std::min<uint64_t>(((tasks + workers - 1) / workers) << level, slices);
  };
  uint32_t level = 0;
  while ((1U << level) < slices && busiest(level + 1) == busiest(0)) ++level;
  return level;
}

void Stepper::OnNonfiniteSlice(uint32_t slice, Suspect suspect, const std::string& name) {
  proto::Task task;
  task.set_kind(proto::Task::TRAIN);
  task.set_step(step_);
  task.set_slice(slice);
  if (suspects_.contains(slice)) {
    return OnNonfinite(fmt::format("{} is NaN or infinite for {}, for the second time, now on {}",
                                   suspect.what, DescribeSlice(*plan_, task), name));
  }
  outbox_.Note(fmt::format("warning: {} got NaN or infinity in {} for {}; trying again", name,
                           suspect.what, DescribeSlice(*plan_, task)));
  suspects_[slice] = std::move(suspect);
  VoidAttempt();
}

bool Stepper::FollowCulprit(const Roster& roster) {
  // From the second attempt on, workers have checked what they push.
  for (uint32_t shard = 0; attempt_ == 0 && shard < roster.shards(); ++shard) {
    const proto::Culprit& culprit = roster.shard(shard)->report.ready().culprit();
    if (!culprit.has_worker() || culprit.slice() >= results_.size() ||
        culprit.tensor() >= plan_->rules.size()) {
      continue;
    }
    const auto worker = roster.members().find(culprit.worker());
    OnNonfiniteSlice(
        culprit.slice(), {culprit.worker(), plan_->DescribeOutput(culprit.tensor())},
        worker == roster.members().end() ? "a worker that has gone" : worker->second.name);
    return true;
  }
  return false;
}

void Stepper::OnNonfinite(const std::string& cause) {
  board_.Close();
  if (plan_->job.faults().on_nonfinite() == proto::FaultSettings::FAIL) {
    failure_ =
        Status::Failed(cause + "; lower the learning rate, or set faults.on_nonfinite = \"skip\"");
    return;
  }
  outbox_.Note(fmt::format("warning: skipping a step: {}", cause));
  ++attempt_;
  skipping_ = news_ = true;
}

void Stepper::EndEvaluation() {
  proto::Event& event = outbox_.Emit(proto::Event::EVAL);
  event.set_step(step_);
  AddMeanMetrics(event);
  evaluating_ = false;
  OpenRound();
}

// Chunks are added in the model's order, so the sums do not depend on the number of shards.
std::vector<double> Stepper::SquaredNormsByTensor(const Roster& roster) const {
  std::vector<double> sums(plan_->rules.size());
  if (skipping_) return sums;
  std::vector<int> next(roster.shards());
  for (const Parcel& parcel : plan_->layout.parcels()) {
    const auto& reported = roster.shard(parcel.shard)->report.ready().squared_norms();
    for (const Chunk& chunk : plan_->layout.ChunksOf(parcel)) {
      const TensorRule& rule = plan_->rules[chunk.tensor];
      const double norm = reported[next[parcel.shard]++];
      if (rule.trained()) {
        sums[chunk.tensor] += norm * (rule.gradient_multiplier * rule.gradient_multiplier);
      }
    }
  }
  return sums;
}

void Stepper::AddMeanMetrics(proto::Event& event) const {
  struct Mean {
    double sum = 0;
    double samples = 0;
  };
  std::map<std::string, Mean> means;
  for (uint32_t slice = 0; slice < results_.size(); ++slice) {
    const auto samples = static_cast<double>(SliceSize(slice));
    for (const proto::Metric& metric : results_[slice].metrics()) {
      Mean& mean = means[metric.name()];
      mean.sum += metric.value() * samples;
      mean.samples += samples;
    }
  }
  for (const auto& [name, mean] : means) {
    proto::Metric& metric = *event.add_metrics();
    metric.set_name(name);
    metric.set_value(mean.sum / mean.samples);
  }
}

uint64_t Stepper::SliceSize(uint32_t slice) const {
  return evaluating_ ? plan_->batching.EvalSliceSize(plan_->model.eval_samples(), slice)
                     : plan_->batching.SliceSize(step_, slice);
}

std::string DescribeSlice(const Plan& plan, const proto::Task& task) {
  if (task.kind() == proto::Task::INITIALIZE) return "the initial weights";
  const auto [slice, end] = plan.SlicesOf(task);
  if (end - slice > 1)
    return fmt::format("slices {} to {} of step {}", slice, end - 1, task.step());
  constexpr size_t kShown = 8;
  const bool evaluation = task.kind() == proto::Task::EVALUATE;
  std::vector<int64_t> samples;
  uint64_t size = 0;
  if (evaluation) {
    size = plan.batching.EvalSliceSize(plan.model.eval_samples(), slice);
    plan.batching.FillEvalSlice(plan.model.eval_samples(), slice, samples, kShown);
  } else {
    size = plan.batching.SliceSize(task.step(), slice);
    plan.batching.FillSlice(task.step(), slice, samples, kShown);
  }
  return fmt::format("slice {} of {}step {} (samples {}{})", slice,
                     evaluation ? "the evaluation at " : "", task.step(), fmt::join(samples, ", "),
                     size > kShown ? fmt::format(" and {} more", size - kShown) : "");
}

}  // namespace pawl
