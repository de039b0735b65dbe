#include "ps/coordinator/rounds/stepper.h"

#include <algorithm>
#include <cmath>

#include "common/math/exact_sum.h"
#include "ps/coordinator/rounds/async_rounds.h"
#include "ps/coordinator/rounds/describe_slice.h"
#include "ps/coordinator/rounds/row_bounds.h"
#include "ps/coordinator/rounds/steering.h"
#include "ps/coordinator/rounds/sync_rounds.h"
#include "ps/optimizer/schedule.h"

namespace pawl {
namespace {

// As torch.nn.utils.clip_grad_norm_ has it.
double ClipFactor(double limit, double squared_norm) {
  return limit > 0 ? std::min(1.0, limit / (std::sqrt(squared_norm) + 1e-6)) : 1.0;
}

}  // namespace

Stepper::Stepper(Outbox& outbox, const Timing& timing, TaskBoard& board, CommitGuard& guard,
                 std::shared_ptr<const Plan> plan, TrainState state,
                 std::optional<uint64_t> troubled_step, const proto::Standpoint& standpoint)
    : outbox_(outbox),
      board_(board),
      guard_(guard),
      plan_(std::move(plan)),
      state_(std::move(state)),
      evaluated_(state_.evaluated || standpoint.evaluated()),
      records_(standpoint.records().begin(), standpoint.records().end()) {
  if (plan_->replicated() && records_.empty()) records_.emplace_back().set_step(step());
  if (plan_->follows()) feed_.emplace(outbox_, timing, board_, *plan_, state_);
  if (plan_->async()) {
    rounds_ = std::make_unique<AsyncRounds>(board_, *plan_, timing, state_.position);
  } else {
    rounds_ = std::make_unique<SyncRounds>(board_, *plan_, troubled_step);
  }
  BeginStep();
}

bool Stepper::at_end() const {
  return ended_early_ || step() >= plan_->batching.total_steps() ||
         IsOutOfPatience(plan_->job, state_.steering);
}

void Stepper::EndEarly() {
  ended_early_ = true;
  if (!IsOneOf(stage_, Stage::kTraining, Stage::kSkipping)) return;
  stage_.Become(Stage::kBetweenSteps);
  BeginStep();
}

std::optional<Verdict> Stepper::OnResult(Time now, const Member& worker, const proto::Task& task,
                                         const proto::TaskResult& result) {
  if (surveying()) {
    if (result.outcome() == proto::TaskResult::DONE) OnSurvey(now, result.survey());
    return std::nullopt;
  }
  const auto [first, end] = plan_->SlicesOf(task);
  const auto listed = static_cast<uint32_t>(result.slices_size());
  if (result.outcome() == proto::TaskResult::NONFINITE && !evaluating()) {
    proto::Task single = task;
    single.set_level(0);
    single.set_slice(first + std::min(listed, end - first - 1));
    OnNonfiniteSlice(single, {worker.id, result.detail()}, worker.name);
  }
  if (result.outcome() != proto::TaskResult::DONE) return std::nullopt;
  if (evaluating()) {
    OnEvaluated(task, result);
    return std::nullopt;
  }
  if (!rounds_->OnDone(task)) return std::nullopt;

  for (uint32_t i = 0; first + i < end; ++i) {
    results_[first + i] =
        i < listed ? result.slices(static_cast<int>(i)) : proto::TaskResult::Slice();
  }
  // There are suspects only after the first attempt, when a task has one slice.
  const auto suspect = suspects_.find(SliceOf(task));
  if (suspect == suspects_.end()) return std::nullopt;
  const Suspect culprit = suspects_.extract(suspect).mapped();
  if (culprit.worker == worker.id) return std::nullopt;
  return Verdict{culprit.worker, proto::Event::BAD_GRADIENT,
                 fmt::format("it got NaN or infinity in {} for {}, which was finite on {}",
                             culprit.what, DescribeSlice(*plan_, task), worker.name)};
}

void Stepper::OnSurvey(Time now, const proto::TaskResult::Survey& survey) {
  const FileFeed::Finding finding = feed_->OnSurvey(now, survey);
  if (finding == FileFeed::Finding::kRefusal) {
    failure_ = Status::BadInput(survey.refusal());
    return;
  }
  stage_.Become(Stage::kBetweenSteps);
  if (finding == FileFeed::Finding::kNoMore) ended_early_ = true;
  // A run that has caught up may wait for long, and is evaluated first.
  const bool due = finding != FileFeed::Finding::kMore && plan_->model.eval_samples() > 0;
  due && !evaluated_ ? BeginEvaluation() : BeginTraining();
}

void Stepper::Advance(Time now) {
  while (surveying() && feed_->TakeOwed()) {
    stage_.Become(Stage::kBetweenSteps);
    BeginTraining();
  }
  if (surveying() && failure_.ok()) feed_->Advance(now);
  for (auto next = Rounds::Next::kVoidAttempt;
       next == Rounds::Next::kVoidAttempt && stage_ == Stage::kTraining && failure_.ok();) {
    Follow(next = rounds_->Advance(now, step(), attempt_));
  }
}

bool Stepper::IsReady(const Member& shard) const {
  const proto::ShardReport& report = shard.report;
  if (report.state() != proto::ShardReport::SERVING || !report.has_step() ||
      report.step() != step() || !report.has_ready() || report.ready().attempt() != attempt_) {
    return false;
  }
  uint64_t chunks = 0;
  for (const uint32_t parcel : plan_->layout.ParcelsOf(*shard.shard)) {
    chunks += plan_->layout.parcels()[parcel].chunks;
  }
  return skipping() || (static_cast<uint64_t>(report.ready().squared_norms_size()) == chunks &&
                        report.ready().table_norms_size() == plan_->model.tables_size());
}

bool Stepper::AreShardsReady(const Roster& roster) const {
  for (uint32_t shard = 0; shard < roster.shards(); ++shard) {
    if (!IsReady(*roster.shard(shard))) return false;
  }
  return true;
}

std::optional<uint64_t> Stepper::TryCommit(Time now, const Roster& roster) {
  if (!at_barrier() || !failure_.ok() || !AreShardsReady(roster)) return std::nullopt;
  if (FollowCulprit(roster) || EndWithStreams()) return std::nullopt;
  const double weight = skipping() ? 0 : TotalWeight();
  if (!skipping() && weight == 0) {
    EmitSkip("all of its slices have a weight of 0");
    SkipStep();
    return std::nullopt;
  }
  // Slices were multiplied by their weight over the batch's samples, and not over the total weight.
  const double scale =
      skipping() ? 1 : static_cast<double>(plan_->batching.BatchSize(rounds_->batch())) / weight;
  std::vector<double> squared_norms = SquaredNormsByOutput(roster);
  for (double& norm : squared_norms) norm *= scale * scale;
  double total = 0;
  for (size_t output = 0; output < squared_norms.size(); ++output) {
    total += squared_norms[output];
    if (std::isfinite(total) || plan_->PassesNonfinite()) continue;
    if (!std::exchange(sum_overflowed_, true)) {
      VoidAttempt();
    } else if (MaySkip(fmt::format("the slices' gradients of '{}' overflow when added at step {}",
                                   plan_->OutputName(output), step()))) {
      SkipStep();
    }
    return std::nullopt;
  }

  const auto ruling = skipping() ? CommitGuard::Ruling::kCommit : guard_.Judge(now, state_);
  if (ruling == CommitGuard::Ruling::kTryAgain) VoidAttempt();
  if (ruling != CommitGuard::Ruling::kCommit) return std::nullopt;

  const proto::TrainSettings& train = plan_->job.train();
  proto::Commit& commit = commit_.emplace();
  commit.set_step(step());
  commit.set_attempt(attempt_);
  commit.set_lr(LearningRate(plan_->job.optimizer(), step(), plan_->batching.total_steps(),
                             state_.steering.decays()));
  if (train.clip_norm() > 0 && train.clip_scope() == proto::TrainSettings::TENSOR) {
    for (const double norm : squared_norms) {
      commit.add_clip(scale * ClipFactor(train.clip_norm(), norm));
    }
  } else {
    commit.add_clip(scale * ClipFactor(train.clip_norm(), total));
  }
  if (!skipping()) AddHorizons(*plan_, roster, commit);
  trained_ = total != 0;

  times_.OnCommit(now, rounds_->workers());
  if (!skipping()) LogStep(commit, weight, total);
  const uint64_t batch = rounds_->batch();
  Commit(now);
  return batch;
}

bool Stepper::EndWithStreams() {
  if (skipping() || !std::ranges::all_of(results_, &proto::TaskResult::Slice::stream_ended))
    return false;
  if (step() == 0) {
    board_.Close();
    failure_ = Status::BadInput("every stream is empty, so there is nothing to train on");
  } else {
    EndEarly();
  }
  return true;
}

void Stepper::LogStep(const proto::Commit& commit, double weight, double squared_norm) {
  loss_ = 0;
  for (uint32_t slice = 0; slice < results_.size(); ++slice) {
    *loss_ += results_[slice].loss() * (SliceWeight(slice) / weight);
  }
  if (plan_->replicated()) {
    records_.back().set_loss(*loss_);
    *records_.back().mutable_metrics() = StepMetrics();
  }
  if ((step() + 1) % plan_->job.run().log_every_steps() != 0) return;
  proto::Event& event = outbox_.Emit(proto::Event::STEP);
  event.set_step(step() + 1);
  event.set_loss(*loss_);
  if (!plan_->replicated() || plan_->has_tables()) event.set_lr(commit.lr());
  event.set_grad_norm(std::sqrt(squared_norm));
  times_.Describe(event);
  *event.mutable_metrics() = StepMetrics();
}

void Stepper::Commit(Time now) {
  rounds_->OnCommit(now);
  std::erase_if(suspects_, [&](const auto& entry) { return !rounds_->IsUnfinished(entry.first); });
  guard_.OnCommit(now, state_);
  if (plan_->model.streamed()) {
    state_.stream_positions.resize(results_.size());
    for (size_t slice = 0; slice < results_.size(); ++slice) {
      if (results_[slice].has_stream_position())
        state_.stream_positions[slice] = results_[slice].stream_position();
    }
  }
  if (feed_) feed_->OnCommit(state_);
  ++state_.step;
  state_.evaluated = evaluated_ = false;
  if (plan_->replicated()) {
    records_.back().set_skipped(skipping());
    records_.emplace_back().set_step(step());
    if (records_.size() > plan_->most_kept_sums + 1) records_.pop_front();
  }
  stage_.Become(Stage::kBetweenSteps);
  BeginStep();
}

void Stepper::VoidAttempt() {
  if (stage_ != Stage::kTraining) return;
  rounds_->OnVoid();
  ++attempt_;
  revoked_tasks_.clear();
  news_ = true;
  OpenAttempt();
}

void Stepper::Revoke(const Assignment& assignment) {
  const proto::Task& task = assignment.task;
  if (board_.IsExpired(assignment) || task.step() != step() || task.attempt() != attempt_) return;
  revoked_tasks_.push_back(task.id());
  news_ = true;
}

void Stepper::Describe(proto::ShardOrder& order) const {
  if (commit_) *order.mutable_commit() = *commit_;
  order.set_step(step());
  order.set_attempt(attempt_);
  if (skipping()) order.set_skip(true);
  order.mutable_revoked_tasks()->Add(revoked_tasks_.begin(), revoked_tasks_.end());
}

void Stepper::Describe(proto::Task& task) const {
  if (feed_) feed_->Describe(task);
  if (!plan_->model.streamed() || task.kind() != proto::Task::TRAIN) return;
  // Without its positions, the worker would read its streams from the start for nothing.
  if (task.step() != step()) return task.clear_kind();
  const auto [first, end] = plan_->SlicesOf(task);
  for (uint32_t slice = first; slice < std::min<size_t>(end, state_.stream_positions.size());
       ++slice)
    task.add_stream_positions(state_.stream_positions[slice]);
}

void Stepper::BeginStep() {
  attempt_ = 0;
  sum_overflowed_ = false;
  revoked_tasks_.clear();
  news_ = true;
  const bool due = plan_->model.eval_samples() > 0 && (at_end() || IsEvaluationScheduled());
  due && !evaluated_ ? BeginEvaluation() : BeginTraining();
  state_.position = rounds_->position();
}

bool Stepper::IsEvaluationScheduled() const {
  const uint64_t every = plan_->job.train().eval_every_steps();
  return every > 0 && step() > 0 && step() % every == 0;
}

void Stepper::BeginEvaluation() {
  stage_.Become(Stage::kEvaluating);
  proto::Task round;
  round.set_kind(proto::Task::EVALUATE);
  round.set_step(step());
  board_.Open(round, plan_->batching.EvalSlices(plan_->model.eval_samples()));
}

void Stepper::BeginTraining() {
  if (feed_ && !at_end() && feed_->file() == nullptr) {
    stage_.Become(Stage::kSurveying);
    return board_.Close();
  }
  stage_.Become(at_end() ? Stage::kDone : Stage::kTraining);
  done() ? board_.Close() : OpenAttempt();
}

void Stepper::OpenAttempt() {
  results_.resize(rounds_->Open(step(), attempt_));
  guard_.BeginAttempt(step(), attempt_);
  for (const auto& [slice, suspect] : suspects_) board_.Avoid(slice, suspect.worker);
}

void Stepper::Follow(Rounds::Next next) {
  if (next == Rounds::Next::kVoidAttempt) VoidAttempt();
  if (next == Rounds::Next::kSkipStep) SkipStep();
}

void Stepper::OnNonfiniteSlice(const proto::Task& task, Suspect suspect, const std::string& name) {
  const uint64_t slice = SliceOf(task);
  if (suspects_.contains(slice)) {
    if (!MaySkip(fmt::format("{} is NaN or infinite for {}, for the second time, now on {}",
                             suspect.what, DescribeSlice(*plan_, task), name))) {
      return;
    }
    return Follow(rounds_->GiveUp(slice));
  }
  outbox_.Note(fmt::format("warning: {} got NaN or infinity in {} for {}; trying again", name,
                           suspect.what, DescribeSlice(*plan_, task)));
  board_.Avoid(slice, suspect.worker);
  suspects_[slice] = std::move(suspect);
  Follow(rounds_->Retry(slice));
}

bool Stepper::FollowCulprit(const Roster& roster) {
  if (rounds_->WorkersCheck(attempt_) || plan_->PassesNonfinite()) return false;
  for (uint32_t shard = 0; shard < roster.shards(); ++shard) {
    const proto::Culprit& culprit = roster.shard(shard)->report.ready().culprit();
    if (!culprit.has_worker() || culprit.slice() >= results_.size() ||
        culprit.tensor() >= plan_->rules.size()) {
      continue;
    }
    const auto worker = roster.members().find(culprit.worker());
    proto::Task task;
    task.set_kind(proto::Task::TRAIN);
    task.set_step(step());
    task.set_slice(culprit.slice());
    OnNonfiniteSlice(
        task, {culprit.worker(), plan_->DescribeOutput(culprit.tensor())},
        worker == roster.members().end() ? "a worker that has gone" : worker->second.name);
    return true;
  }
  return false;
}

bool Stepper::MaySkip(const std::string& cause) {
  if (plan_->job.faults().on_nonfinite() != proto::FaultSettings::SKIP) {
    board_.Close();
    const bool may_pass = plan_->replicated() && !plan_->PassesNonfinite();
    failure_ = Status::Failed(
        fmt::format(R"({}; lower the learning rate, or set faults.on_nonfinite = "skip"{})", cause,
                    may_pass ? R"(, or "update" for a GradScaler)" : ""));
    return false;
  }
  EmitSkip(cause);
  return true;
}

void Stepper::EmitSkip(const std::string& cause) {
  proto::Event& event = outbox_.Emit(proto::Event::STEP_SKIPPED);
  event.set_step(step());
  event.set_cause(cause);
}

void Stepper::SkipStep() {
  stage_.Become(Stage::kSkipping);
  rounds_->OnSkip();
  ++attempt_;
  news_ = true;
}

void Stepper::OnEvaluated(const proto::Task& task, const proto::TaskResult& result) {
  const auto [first, end] = plan_->SlicesOf(task);
  for (uint32_t slice = first; slice < end && failure_.ok(); ++slice) {
    const auto place = static_cast<int>(slice - first);
    const uint64_t samples = plan_->batching.EvalSliceSize(plan_->model.eval_samples(), slice);
    failure_ = evaluation_.Add(
        slice, static_cast<double>(samples),
        place < result.slices_size() ? result.slices(place) : SliceReport::default_instance());
  }
  if (!failure_.ok()) return board_.Close();
  if (board_.complete()) EndEvaluation();
}

void Stepper::EndEvaluation() {
  proto::Event& event = outbox_.Emit(proto::Event::EVAL);
  event.set_step(step());
  *event.mutable_metrics() = std::exchange(evaluation_, Evaluation()).Finish();
  // Where the files run out depends on when they came, and the result must not.
  const bool counts = !feed_ || IsEvaluationScheduled();
  if (counts) failure_ = Steer(plan_->job, event, state_.steering);
  if (!failure_.ok()) return board_.Close();
  if (plan_->replicated()) *records_.back().mutable_evaluation() = event;
  evaluated_ = true;
  state_.evaluated = counts && plan_->EvaluationsSteer();
  if (IsOutOfPatience(plan_->job, state_.steering)) {
    outbox_.Note(fmt::format("finishing early: '{}' has not improved since step {}",
                             state_.steering.monitor(), state_.steering.best_step()));
  }
  stage_.Become(Stage::kBetweenSteps);
  BeginTraining();
}

// Chunks are added in the model's order, so the sums do not depend on the number of shards.
std::vector<double> Stepper::SquaredNormsByOutput(const Roster& roster) const {
  std::vector<double> sums(plan_->outputs());
  if (skipping()) return sums;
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
  for (int table = 0; table < plan_->model.tables_size(); ++table) {
    ExactSum sum;
    for (uint32_t shard = 0; shard < roster.shards(); ++shard) {
      sum.Add(roster.shard(shard)->report.ready().table_norms(table));
    }
    const double multiplier = plan_->table_rules[table].gradient_multiplier;
    sums[plan_->rules.size() + table] = sum.value() * (multiplier * multiplier);
  }
  return sums;
}

MetricList Stepper::StepMetrics() const {
  MetricSums sums;
  for (uint32_t slice = 0; slice < results_.size(); ++slice) {
    sums.Add(results_[slice].metrics(), SliceSize(slice));
  }
  return sums.Metrics();
}

double Stepper::SliceSize(uint32_t slice) const {
  return static_cast<double>(plan_->batching.SliceSize(rounds_->batch(), slice));
}

double Stepper::SliceWeight(uint32_t slice) const {
  return results_[slice].has_weight() ? results_[slice].weight() : SliceSize(slice);
}

double Stepper::TotalWeight() const {
  double total = 0;
  for (uint32_t slice = 0; slice < results_.size(); ++slice) total += SliceWeight(slice);
  return total;
}

}  // namespace pawl
