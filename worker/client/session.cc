#include "worker/client/session.h"

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <functional>
#include <numeric>

#include "common/base/limits.h"
#include "common/protocol/endings.h"

namespace pawl {
namespace {

// The shards' arithmetic, whatever the program has set: PyTorch can flush subnormals, for one.
class ScopedDefaultArithmetic {
 public:
  ScopedDefaultArithmetic() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~ScopedDefaultArithmetic() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

}  // namespace

bool MayFollow(Session::Stage from, Session::Stage to) {
  using enum Session::Stage;
  switch (to) {
    case kIdle:
      return true;
    case kPulling:
      return IsOneOf(from, kIdle, kReady);
    case kReady:
      return IsOneOf(from, kPulling, kComputing);
    case kComputing:
      return IsOneOf(from, kReady, kLookingUp);
    case kLookingUp:
    case kAwaitingTurn:
      return from == kComputing;
    case kVoid:
      return IsOneOf(from, kComputing, kLookingUp, kVoid);
    case kPushing:
      return IsOneOf(from, kIdle, kComputing, kAwaitingTurn);
    case kPullingFinal:
      return !IsOneOf(from, kComputing, kLookingUp, kVoid);
  }
  return false;
}

Session::Session(const proto::Job& job, const proto::Hello& hello, WorkerMemory& memory)
    : Machine(job.faults()),
      model_(hello.model()),
      memory_(memory),
      link_(outbox(), timing(), hello),
      rows_(model_) {}

proto::Activity Session::activity() const {
  if (follower_ && follower_->waiting()) return proto::PULLING;
  if (follower_ && follower_->duty() != nullptr) return proto::COMPUTING;
  switch (stage_) {
    case Stage::kIdle:
      return proto::IDLE;
    case Stage::kPulling:
    case Stage::kLookingUp:
    case Stage::kPullingFinal:
      return proto::PULLING;
    case Stage::kReady:
    case Stage::kComputing:
    case Stage::kVoid:
      return proto::COMPUTING;
    case Stage::kAwaitingTurn:
    case Stage::kPushing:
      return proto::PUSHING;
  }
  return proto::ACTIVITY_UNKNOWN;
}

void Session::BeginLoop() {
  if (!std::exchange(looping_, true) && follower_ && !ending_) SendReport();
}

std::optional<Duty::Kind> Session::ReadyDuty() const {
  if (ending_ || computing() || pushing()) return std::nullopt;
  if (follower_ && follower_->duty() != nullptr) return follower_->duty()->kind;
  // A replica hears of a step once it has applied it.
  if (!events_.empty() && (follower_ ? follower_->settled() : !model_.replicated()))
    return Duty::Kind::kEvents;
  if (stage_ == Stage::kReady && !task_ready())
    return assigned_.kind() == proto::Task::SURVEY ? Duty::Kind::kSurvey : Duty::Kind::kFinale;
  return std::nullopt;
}

Duty Session::TakeDuty() {
  Duty duty = {*ReadyDuty()};
  if (duty.kind == Duty::Kind::kEvents) {
    duty.events = events_.Take(1);  // So that at most one is heard twice.
  } else if (duty.kind == Duty::Kind::kFinale) {
    duty.step = assigned_.step();
    duty.has_final_weights = HasExactWeights(duty.step);
  } else if (duty.kind == Duty::Kind::kSurvey) {
    duty.files.assign(assigned_.files().begin(), assigned_.files().end());
  } else {
    duty = *follower_->duty();
  }
  return duty;
}

void Session::EndDuty(Time monotonic, Duty::Kind kind, Duty::Outcome outcome) {
  if (kind == Duty::Kind::kSurvey) *result_.mutable_survey() = std::move(outcome.survey);
  if (IsOneOf(kind, Duty::Kind::kFinale, Duty::Kind::kSurvey)) {
    Answer(proto::TaskResult::DONE);
  } else {
    const Status ended =
        kind == Duty::Kind::kEvents ? Status() : follower_->EndDuty(std::move(outcome));
    if (!ended.ok()) return Fail(ended);
    SendReport();
  }
  Tick(monotonic);
}

// A run that ends early may leave its workers with weights that were rounded on the way.
bool Session::HasExactWeights(uint64_t step) const {
  return follower_ || !exchange_->plan().NarrowsWeights(step);
}

const Task& Session::TakeTask() {
  stage_.Become(Stage::kComputing);
  stream_.Clear();
  const Batching& batching = exchange_->plan().batching;
  const uint64_t batch = BatchOf(assigned_);
  const bool evaluation = assigned_.kind() == proto::Task::EVALUATE;
  if (!std::exchange(prefetched_, false) || next_step_ != assigned_.step() || evaluation)
    rows_.Clear();
  next_step_ = assigned_.step() + (evaluation ? 0 : 1);
  if (!evaluation && !contribution_) {
    contribution_.emplace(exchange_->plan(), memory_, assigned_,
                          dry_run() ? memory_.Take(assigned_.step(), assigned_.attempt(), false)
                                    : exchange_->TakeSlot(assigned_));
  }
  const uint32_t slice = evaluation ? assigned_.slice() : contribution_->slice();
  if (evaluation) {
    batching.FillEvalSlice(model_.eval_samples(), slice, indices_);
  } else if (exchange_->plan().follows()) {
    // The shards know no file, and expect every slice. The end of a file may leave some empty.
    Batching::OfFile(exchange_->plan().job, file())
        .FillSlice(batch - file().first_step(), slice, indices_);
    contribution_->SetWeight(static_cast<double>(indices_.size()));
  } else {
    batching.FillSlice(batch, slice, indices_);
  }
  task_ = {
      evaluation, assigned_.step(), batching.Epoch(batch), slice, batching.SliceSeed(batch, slice),
      indices_};
  return task_;
}

std::optional<SlicePreview> Session::Preview(uint64_t step, uint32_t slice) const {
  const Batching& batching = exchange_->plan().batching;
  if (exchange_->plan().async() || step >= batching.total_steps() || slice >= batching.Slices(step))
    return std::nullopt;
  SlicePreview preview = {.seed = batching.SliceSeed(step, slice), .epoch = batching.Epoch(step)};
  if (!exchange_->plan().follows()) {
    batching.FillSlice(step, slice, preview.indices);
    return preview;
  }
  if (assigned_.files().empty() || step - file().first_step() >= file().steps())
    return std::nullopt;
  Batching::OfFile(exchange_->plan().job, file())
      .FillSlice(step - file().first_step(), slice, preview.indices);
  return preview;
}

void Session::Prefetch(std::span<const TableIds> wanted) {
  if (stage_ == Stage::kComputing) {
    return exchange_->AskForRows(assigned_.step(), !task_.evaluation,
                                 rows_.Ask(wanted, exchange_->plan().layout.shards()));
  }
  if (!IsOneOf(stage_, Stage::kIdle, Stage::kPulling, Stage::kReady) || ending_ || !next_step_ ||
      exchange_->plan().async()) {
    return;
  }
  // The shards answer once they have reached that step.
  prefetched_ = true;
  rows_.Clear();
  exchange_->AskForRows(*next_step_, /*training=*/true,
                        rows_.Ask(wanted, exchange_->plan().layout.shards()));
}

void Session::AwaitRows(Time monotonic) {
  Tick(monotonic);
  if (stage_ == Stage::kVoid) return;
  exchange_->AwaitRows(now(), assigned_.step());
  stage_.Become(Stage::kLookingUp);
  lookup_began_ = now();
  Advance();
}

void Session::BeginLookup(Time monotonic, size_t table, std::span<const int64_t> ids) {
  const TableIds wanted = {table, ids};
  Prefetch({&wanted, 1});
  AwaitRows(monotonic);
}

void Session::EndLookup(std::span<float> rows) {
  if (stage_ == Stage::kVoid) {
    std::ranges::fill(rows, 0.0F);
  } else {
    rows_.CopyRows(rows);
  }
}

std::string_view Session::stream_position() const {
  const auto index = static_cast<int>(task_.slice - exchange_->plan().SlicesOf(assigned_).first);
  return index < assigned_.stream_positions_size()
             ? std::string_view(assigned_.stream_positions(index))
             : "";
}

void Session::SetStreamPosition(std::string position, bool ended) {
  stream_.set_stream_position(std::move(position));
  stream_.set_stream_ended(ended);
}

void Session::Close(size_t tensor) {
  const ScopedDefaultArithmetic arithmetic;
  contribution_->Close(tensor, complete_parcels_);
  if (complete_parcels_.empty() || exchange_->plan().async() || dry_run() || stage_ == Stage::kVoid)
    return;
  exchange_->Send(contribution_->outgoing(), complete_parcels_);
  complete_parcels_.clear();
}

void Session::Push(Time monotonic, double loss, const Metrics& metrics, const Metrics& weights) {
  Tick(monotonic);  // The wait for the shards starts now, however long the computing took.
  if (DropIfVoid()) return;
  const ScopedDefaultArithmetic arithmetic;
  // Zeros that were sent ahead cannot be taken back, so an empty mean always pushes its tensors'.
  const std::optional<double> weight = IsEmptyMean(loss) ? 0 : contribution_->weight();
  if (weight == 0) {
    loss = 0;
    rows_.Clear();
  }
  const bool unfit_loss = !std::isfinite(loss) && !exchange_->plan().PassesNonfinite();
  const bool last = unfit_loss || contribution_->EndSlice(complete_parcels_);
  std::optional<size_t> unfit = contribution_->unfit();
  if (!unfit) unfit = rows_.FindUnfit(exchange_->plan());
  if (unfit || unfit_loss) {
    result_.set_detail(unfit ? exchange_->plan().DescribeOutput(*unfit) : "the loss");
    return Answer(proto::TaskResult::NONFINITE);
  }
  SliceReport& slice = *result_.add_slices();
  slice = ReportOfMeans(metrics, weights);
  slice.MergeFrom(stream_);
  slice.set_loss(loss);
  if (weight) slice.set_weight(*weight);
  if (!last) {
    stage_.Become(Stage::kReady);
    return SendReport();
  }
  if (GradientHashes* hashes = contribution_->hashes()) {
    rows_.Hash(exchange_->plan(), *hashes);
    result_.mutable_hashes()->Add(hashes->values().begin(), hashes->values().end());
  }
  if (dry_run()) return EndDryRun();
  if (!exchange_->plan().async()) return SendGradient();
  stage_.Become(Stage::kAwaitingTurn);
  SendReport();
}

bool Session::IsEmptyMean(double loss) {
  const bool empty = std::isnan(loss) && !contribution_->weight() &&
                     (contribution_->HasGradient() || rows_.HasGradient()) &&
                     contribution_->AllGradientsZero() && rows_.AllGradientsZero();
  if (empty && !std::exchange(told_empty_mean_, true)) {
    outbox().Note(fmt::format(
        "warning: slice {} of step {} has a loss of NaN and gradients of zero, as when all its "
        "labels are ignored, so such slices get weight 0; to average a loss over labels and not "
        "over samples, push it with their number as its weight",
        task_.slice, task_.step));
  }
  return empty;
}

void Session::EndDryRun() {
  // While the shards read one gradient in place, a dry run needs memory for another.
  WorkerMemory::Slot& slot = contribution_->slot();
  if (exchange_->plan().job.faults().audit() <= 0 && memory_.IsLending(slot)) memory_.Release(slot);
  Answer(proto::TaskResult::DONE);
}

void Session::SendGradient() {
  Outgoing outgoing = contribution_->outgoing();
  Result<std::vector<Message>> rows =
      rows_.MakePushes(exchange_->plan(), contribution_->Share(),
                       std::bind_front(&Exchange::AllocateRows, &*exchange_));
  if (!rows.ok()) return Fail(rows.status());
  outgoing.rows = *std::move(rows);
  if (assigned_.has_turn()) {
    outgoing.header.set_step(assigned_.turn().step());
    outgoing.header.set_attempt(assigned_.turn().attempt());
  }
  const uint64_t next_step = outgoing.header.step() + 1;
  stage_.Become(Stage::kPushing);
  exchange_->Push(now(), std::move(outgoing), complete_parcels_);
  exchange_->Prefetch(next_step);
  // On one host the report would cost as much as the hop that it saves.
  if (!exchange_->plan().async() && !exchange_->SharesWithAll()) SendReport();
}

void Session::Report(SliceReport report) {
  if (DropIfVoid()) return;
  *result_.add_slices() = std::move(report);
  Answer(proto::TaskResult::DONE);
}

void Session::OnFrozenChanged(Time monotonic) {
  Tick(monotonic);
  if (model_.replicated()) return;  // Its program fails, since it may have updated with them.
  has_final_weights_ = false;       // The run may have ended with that tick.
  if (stage_ == Stage::kReady) stage_.Become(Stage::kPulling);
  if (stage_ == Stage::kPulling || stage_ == Stage::kPullingFinal) exchange_->PullAgain(now());
}

void Session::SayGoodbye(std::optional<std::string_view> error) {
  proto::Goodbye& goodbye = *link_.SendReport(now()).mutable_goodbye();
  if (error) goodbye.set_error(std::string(error->substr(0, kMaxErrorBytes)));
}

void Session::OnIncoming(Incoming incoming) {
  CountWait();
  if (ending_) return;
  const ScopedDefaultArithmetic arithmetic;  // A push may be packed again.
  if (const proto::Order* order = link_.Accept(now(), incoming)) {
    OnOrder(*order);
  } else if (exchange_) {
    exchange_->Receive(now(), incoming);
  }
}

void Session::OnTick() {
  CountWait();
  if (ending_) return;
  const ScopedDefaultArithmetic arithmetic;
  if (exchange_) exchange_->Tick(now());
  if (const Status status = link_.Check(now()); !status.ok()) return End(FailedEnding(status));
  const bool alone = coordinator_ == 0 || link_.silence(now()) > timing().grace;
  if ((link_.location().finished && alone) ||
      (stage_ == Stage::kPullingFinal && exchange_->silent_shard() &&
       link_.silence(now()) > timing().grace)) {
    End(FinishedEnding());
  }
}

void Session::Advance() {
  if (ending_) return;
  if (exchange_ && !exchange_->failure().ok()) return Fail(exchange_->failure());
  Follow();
  const Exchange::Wait wait = CurrentWait();
  if (wait != Exchange::Wait::kPending && stage_ == Stage::kPullingFinal) {
    has_final_weights_ = wait == Exchange::Wait::kDone && HasExactWeights(final_step_);
    return End(FinishedEnding());
  }
  if (looking_up()) {
    if (wait == Exchange::Wait::kStale) Void();
    if (wait == Exchange::Wait::kDone) {
      rows_.Take(exchange_->TakeRows());
      stage_.Become(Stage::kComputing);
    }
  } else if (wait == Exchange::Wait::kStale) {
    Answer(proto::TaskResult::ABANDONED);
  } else if (wait == Exchange::Wait::kDone && stage_ == Stage::kPushing) {
    if (contribution_) contribution_->OnDelivered();
    Answer(proto::TaskResult::DONE);
  } else if (wait == Exchange::Wait::kDone && stage_ == Stage::kPulling) {
    stage_.Become(Stage::kReady);
  }
  Follow();  // The task may have let go of the exchange.
  if (link_.report_due(now())) SendReport();
}

void Session::Follow() {
  if (follower_ && IsOneOf(stage_, Stage::kIdle, Stage::kPulling, Stage::kPullingFinal) &&
      follower_->Advance(now(), stage_ != Stage::kIdle)) {
    SendReport();
  }
}

Exchange::Wait Session::CurrentWait() const {
  using enum Exchange::Wait;
  if (looking_up() || stage_ == Stage::kPushing) return exchange_->wait();
  if (!IsOneOf(stage_, Stage::kPulling, Stage::kReady, Stage::kPullingFinal)) return kPending;
  if (!follower_) return exchange_->wait();
  if (stage_ != Stage::kPullingFinal && (follower_->empty() || follower_->HasOutrun(assigned_)))
    return kStale;
  return follower_->settled() ? kDone : kPending;
}

void Session::OnOrder(const proto::Order& order) {
  if (computing()) {
    if (follower_ && SameGeneration(order.generation(), exchange_->generation()))
      follower_->OnOrder(order.replica());
    if (!put_off_ && !EndsTask(order)) return;
    put_off_ = order;
    return Void();
  }
  if (order.coordinator() != coordinator_ || !link_.admitted()) {
    if (std::exchange(coordinator_, order.coordinator()) != order.coordinator()) events_ = {};
    DropTask();
    assigned_.Clear();
    result_.Clear();
    LeaveGeneration();
  }
  events_.OnOrder(order.events());
  if (const Status entered = EnterGeneration(order); !entered.ok()) return Fail(entered);
  if (follower_) follower_->OnOrder(order.replica());
  if (order.has_ending()) {
    OnEnding(order.ending());
  } else if (order.task().id() > assigned_.id()) {
    Begin(order.task());
  } else if (order.task().id() == assigned_.id() && stage_ != Stage::kIdle) {
    OnTaskChanged(order.task());
  }
}

bool Session::EndsTask(const proto::Order& order) const {
  return order.coordinator() != coordinator_ || !link_.admitted() || order.has_ending() ||
         !SameGeneration(order.generation(), exchange_->generation()) ||
         order.task().id() != assigned_.id() || !order.task().has_kind();
}

void Session::Void() {
  stage_.Become(Stage::kVoid);
  exchange_->StopWaiting();
}

bool Session::DropIfVoid() {
  if (stage_ != Stage::kVoid) return false;
  DropTask();
  result_.set_outcome(proto::TaskResult::ABANDONED);
  // First, since a new coordinator must not hear of an old one's task.
  if (const auto order = std::exchange(put_off_, std::nullopt); order && !ending_) OnOrder(*order);
  if (!ending_) SendReport();
  return true;
}

void Session::DropTask() {
  stage_.Become(Stage::kIdle);
  contribution_.reset();
  if (exchange_ && !(follower_ && follower_->waiting())) exchange_->StopWaiting();
}

void Session::LeaveGeneration() {
  follower_.reset();
  exchange_.reset();
  next_step_.reset();
}

void Session::OnTaskChanged(const proto::Task& task) {
  if (!task.has_kind()) return Answer(proto::TaskResult::ABANDONED);
  if (stage_ != Stage::kAwaitingTurn || !task.has_turn()) return;
  *assigned_.mutable_turn() = task.turn();
  SendGradient();
}

Status Session::EnterGeneration(const proto::Order& order) {
  if (exchange_ && SameGeneration(order.generation(), exchange_->generation())) return {};
  if (stage_ != Stage::kIdle) Answer(proto::TaskResult::ABANDONED);
  const bool followed = follower_.has_value();
  LeaveGeneration();
  if (!order.has_setup()) {
    if (followed) SendReport();  // The next generation may be waiting to hear of its replica.
    return {};
  }
  const proto::Setup& setup = order.setup();
  PAWL_ASSIGN_OR_RETURN(std::shared_ptr<const Plan> plan, PlanFromSetup(setup, model_));
  if (static_cast<uint32_t>(setup.shards_size()) != plan->layout.shards()) {
    return Status::Failed("the coordinator sent a malformed list of shards");
  }
  exchange_.emplace(outbox(), timing(), order.generation(), std::move(plan),
                    std::vector(setup.shards().begin(), setup.shards().end()), memory_);
  if (model_.replicated()) follower_.emplace(*exchange_, memory_, kept_);
  SendReport();
  return {};
}

void Session::OnEnding(const proto::Ending& ending) {
  if (ending.kind() != proto::Ending::FINISHED || !exchange_) return End(ending);
  if (stage_ != Stage::kPullingFinal) {
    DropTask();
    final_step_ = ending.step();
    if (!follower_) exchange_->Pull(now(), final_step_);
    stage_.Become(Stage::kPullingFinal);
  }
  if (ending.shards_released() && CurrentWait() != Exchange::Wait::kDone) End(ending);
}

void Session::Begin(const proto::Task& task) {
  assigned_ = task;
  assigned_.clear_turn();
  DropTask();
  complete_parcels_.clear();
  result_.Clear();
  result_.set_task(task.id());
  if (!exchange_) return Answer(proto::TaskResult::ABANDONED);
  const auto [first, end] = exchange_->plan().SlicesOf(task);
  if (task.kind() == proto::Task::INITIALIZE) {
    PushInitialWeights();
  } else if (task.kind() != proto::Task::KIND_UNKNOWN && first < end && FitsItsFile(task)) {
    stage_.Become(Stage::kPulling);
    if (!follower_) exchange_->Pull(now(), task.step());
  } else {
    Answer(proto::TaskResult::ABANDONED);
  }
}

bool Session::FitsItsFile(const proto::Task& task) const {
  const Plan& plan = exchange_->plan();
  if (task.kind() == proto::Task::SURVEY) return plan.follows();
  if (!plan.follows() || task.kind() != proto::Task::TRAIN) return true;
  return task.files_size() == 1 && task.step() - task.files(0).first_step() <
                                       Batching::OfFile(plan.job, task.files(0)).total_steps();
}

void Session::PushInitialWeights() {
  Outgoing outgoing = {
      {}, memory_.Take(0, 0, false).values, std::vector<bool>(model_.tensors_size(), true)};
  std::ranges::copy(memory_.weights(), outgoing.values.mutable_values().begin());
  outgoing.header.set_task(assigned_.id());
  outgoing.header.set_initial_weights(true);
  complete_parcels_.resize(exchange_->plan().layout.parcels().size());
  std::iota(complete_parcels_.begin(), complete_parcels_.end(), 0);
  stage_.Become(Stage::kPushing);
  exchange_->Push(now(), std::move(outgoing), complete_parcels_);
}

void Session::Answer(proto::TaskResult::Outcome outcome) {
  DropTask();
  result_.set_outcome(outcome);
  SendReport();
}

void Session::End(proto::Ending ending) {
  if (link_.admitted()) SayGoodbye(std::nullopt);
  if (computing()) {
    Void();
  } else {
    stage_.Become(Stage::kIdle);
  }
  ending_ = std::move(ending);
}

void Session::Fail(const Status& cause) {
  SayGoodbye(cause.message());
  stage_.Become(Stage::kIdle);
  ending_ = FailedEnding(cause);
}

void Session::CountWait() {
  const auto seconds = static_cast<float>(ToSeconds(now() - std::exchange(counted_until_, now())));
  if (stage_ == Stage::kPulling || looking_up()) {
    result_.set_pull_seconds(result_.pull_seconds() + seconds);
  } else if (stage_ == Stage::kAwaitingTurn) {
    result_.set_turn_seconds(result_.turn_seconds() + seconds);
  } else if (stage_ == Stage::kPushing) {
    result_.set_push_seconds(result_.push_seconds() + seconds);
  }
}

void Session::SendReport() {
  proto::Report& outer = link_.SendReport(now());
  proto::WorkerReport& report = *outer.mutable_worker();
  if (result_.has_outcome()) *report.mutable_result() = result_;
  if (!leftover_.empty()) report.set_leftover(leftover_);
  if (events_.heard() > 0) report.set_events_heard(events_.heard());
  if (kept_) {
    proto::KeptReplica& kept = *report.mutable_kept();
    *kept.mutable_generation() = kept_->generation;
    kept_->moment.Describe(*kept.mutable_moment());
    const auto standpoint = kept_->standpoints.find(kept_->moment.step);
    if (standpoint != kept_->standpoints.end()) *kept.mutable_standpoint() = standpoint->second;
  }
  if (!exchange_) return;
  *outer.mutable_generation() = exchange_->generation();
  if (follower_ && looping_) follower_->Describe(*report.mutable_replica());
  if (stage_ == Stage::kPushing && contribution_ && !assigned_.has_batch())
    *report.mutable_pushing() = result_;
  if (stage_ == Stage::kAwaitingTurn) {
    report.set_computed_task(assigned_.id());
  } else if (contribution_ && result_.slices_size() > 0 && !assigned_.has_batch()) {
    report.set_advancing_task(assigned_.id());
    report.set_slices_computed(result_.slices_size());
  }
  if (activity() != proto::PULLING && !pushing()) return;
  // That restarts the task's deadline, which endless quick lookups must not do.
  if (looking_up() && now() - lookup_began_ < timing().beat) return;
  report.set_waiting_task(assigned_.id());
  if (const auto shard = exchange_->silent_shard()) report.set_silent_shard(*shard);
}

}  // namespace pawl
