#include "worker/client/session.h"

#include <algorithm>
#include <cmath>

#include "common/bytes.h"
#include "common/limits.h"
#include "common/math/vector_ops.h"
#include "common/protocol/endings.h"

namespace pawl {
namespace {

void AddMetrics(const Metrics& metrics, proto::TaskResult& result) {
  for (const auto& [name, value] : metrics) {
    proto::Metric& metric = *result.add_metrics();
    metric.set_name(name);
    metric.set_value(value);
  }
}

}  // namespace

Session::Session(const proto::Job& job, const proto::Hello& hello, std::span<float> weights,
                 BufferPool gradients)
    : Machine(job.faults()),
      model_(hello.model()),
      weights_(weights),
      link_(outbox(), timing(), hello),
      pool_(std::move(gradients)) {}

proto::Activity Session::activity() const {
  switch (stage_) {
    case Stage::kIdle:
      return proto::IDLE;
    case Stage::kPulling:
    case Stage::kPullingFinal:
      return proto::PULLING;
    case Stage::kReady:
    case Stage::kComputing:
      return proto::COMPUTING;
    case Stage::kPushing:
      return proto::PUSHING;
  }
  return proto::ACTIVITY_UNKNOWN;
}

const Task& Session::TakeTask() {
  stage_ = Stage::kComputing;
  const Batching& batching = exchange_->plan().batching;
  const uint64_t step = assigned_.step();
  const uint32_t slice = assigned_.slice();
  const bool evaluation = assigned_.kind() == proto::Task::EVALUATE;
  if (evaluation) {
    batching.FillEvalSlice(model_.eval_samples(), slice, indices_);
  } else {
    batching.FillSlice(step, slice, indices_);
  }
  PrepareGradient();
  task_ = {evaluation, step, batching.Epoch(step), slice, batching.SliceSeed(step, slice),
           indices_};
  return task_;
}

std::optional<SlicePreview> Session::Preview(uint64_t step, uint32_t slice) const {
  const Batching& batching = exchange_->plan().batching;
  if (step >= batching.total_steps() || slice >= batching.Slices(step)) return std::nullopt;
  SlicePreview preview = {batching.SliceSeed(step, slice)};
  batching.FillSlice(step, slice, preview.indices);
  return preview;
}

std::span<float> Session::Output(size_t tensor) {
  const Plan& plan = exchange_->plan();
  present_[tensor] = !plan.rules[tensor].frozen;
  const Extent& extent = plan.layout.tensors()[tensor];
  return gradient_.mutable_values().subspan(extent.offset, extent.size);
}

void Session::Push(Time monotonic, double loss, const Metrics& metrics) {
  Tick(monotonic);  // The wait for the shards starts now, however long the computing took.
  if (!computing()) return;
  const Plan& plan = exchange_->plan();
  const auto share =
      static_cast<float>(static_cast<double>(indices_.size()) /
                         static_cast<double>(plan.batching.BatchSize(assigned_.step())));
  if (!std::isfinite(loss)) result_.set_detail("the loss");
  for (size_t tensor = 0; tensor < present_.size() && !result_.has_detail(); ++tensor) {
    if (!present_[tensor] || Prepare(tensor, share)) continue;
    const proto::TensorSpec& spec = model_.tensors(static_cast<int>(tensor));
    result_.set_detail(
        fmt::format("the {} '{}'", spec.buffer() ? "buffer" : "gradient of", spec.name()));
  }
  if (result_.has_detail()) return Answer(proto::TaskResult::NONFINITE);
  result_.set_loss(loss);
  AddMetrics(metrics, result_);
  SendPush(false);
  exchange_->Prefetch(assigned_.step() + 1);
}

void Session::Report(const Metrics& metrics) {
  AddMetrics(metrics, result_);
  Answer(proto::TaskResult::DONE);
}

void Session::SayGoodbye(std::optional<std::string_view> error) {
  proto::Goodbye& goodbye = *link_.SendReport(now()).mutable_goodbye();
  if (error) goodbye.set_error(std::string(error->substr(0, kMaxErrorBytes)));
}

void Session::OnIncoming(Incoming incoming) {
  if (ending_) return;
  if (const proto::Order* order = link_.Accept(now(), incoming)) {
    OnOrder(*order);
  } else if (exchange_) {
    exchange_->Receive(now(), incoming);
  }
}

void Session::OnTick() {
  if (ending_) return;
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
  const bool waiting = activity() == proto::PULLING || stage_ == Stage::kPushing || task_ready();
  const Exchange::Wait wait = waiting ? exchange_->wait() : Exchange::Wait::kPending;
  if (wait != Exchange::Wait::kPending && stage_ == Stage::kPullingFinal) {
    has_final_weights_ = wait == Exchange::Wait::kDone;
    return End(FinishedEnding());
  }
  if (wait == Exchange::Wait::kStale) {
    Answer(proto::TaskResult::ABANDONED);
  } else if (wait == Exchange::Wait::kDone && stage_ == Stage::kPushing) {
    Answer(proto::TaskResult::DONE);
  } else if (wait == Exchange::Wait::kDone) {
    stage_ = Stage::kReady;
  }
  if (link_.report_due(now())) SendReport();
}

void Session::OnOrder(const proto::Order& order) {
  if (order.coordinator() != coordinator_ || !link_.admitted()) {
    coordinator_ = order.coordinator();
    stage_ = Stage::kIdle;
    assigned_.Clear();
    result_.Clear();
    exchange_.reset();
  }
  if (const Status entered = EnterGeneration(order); !entered.ok()) {
    SayGoodbye(entered.message());
    ending_ = FailedEnding(entered);
  } else if (order.has_ending()) {
    OnEnding(order.ending());
  } else if (order.task().id() > assigned_.id()) {
    Begin(order.task());
  }
}

Status Session::EnterGeneration(const proto::Order& order) {
  if (exchange_ && SameGeneration(order.generation(), exchange_->generation())) return {};
  if (stage_ != Stage::kIdle) Answer(proto::TaskResult::ABANDONED);
  exchange_.reset();
  if (!order.has_setup()) return {};
  const proto::Setup& setup = order.setup();
  PAWL_ASSIGN_OR_RETURN(std::shared_ptr<const Plan> plan, PlanFromSetup(setup, model_));
  if (static_cast<uint32_t>(setup.shards_size()) != plan->layout.shards()) {
    return Status::Failed("the coordinator sent a malformed list of shards");
  }
  exchange_.emplace(outbox(), timing(), order.generation(), std::move(plan),
                    std::vector(setup.shards().begin(), setup.shards().end()), weights_);
  SendReport();
  return {};
}

void Session::OnEnding(const proto::Ending& ending) {
  if (ending.kind() != proto::Ending::FINISHED || !exchange_) return End(ending);
  if (stage_ != Stage::kPullingFinal) exchange_->Pull(now(), ending.step());
  stage_ = Stage::kPullingFinal;
  if (ending.shards_released() && exchange_->wait() != Exchange::Wait::kDone) End(ending);
}

void Session::Begin(const proto::Task& task) {
  assigned_ = task;
  result_.Clear();
  result_.set_task(task.id());
  if (!exchange_) return Answer(proto::TaskResult::ABANDONED);
  const Batching& batching = exchange_->plan().batching;
  if (task.kind() == proto::Task::INITIALIZE) {
    PrepareGradient();
    std::ranges::copy(weights_, gradient_.mutable_values().begin());
    present_.flip();
    SendPush(true);
  } else if ((task.kind() == proto::Task::TRAIN && task.slice() < batching.Slices(task.step())) ||
             (task.kind() == proto::Task::EVALUATE &&
              task.slice() < batching.EvalSlices(model_.eval_samples()))) {
    stage_ = Stage::kPulling;
    exchange_->Pull(now(), task.step());
  } else {
    Answer(proto::TaskResult::ABANDONED);
  }
}

void Session::PrepareGradient() {
  // The last one may still be pinned by a push that was abandoned.
  if (!gradient_.unique()) {
    gradient_ = pool_.Take(weights_.size());
    // Absent tensors travel beside present ones, and must not carry stray memory.
    std::ranges::fill(gradient_.mutable_values(), 0.0F);
  }
  present_.assign(model_.tensors_size(), false);
}

bool Session::Prepare(size_t tensor, float share) {
  const TensorRule::Update update = exchange_->plan().rules[tensor].update;
  const std::span<float> values = Output(tensor);
  if (update == TensorRule::Update::kOptimize) return ScaleAndCheck(values, share);
  const std::span<const float> start =
      weights_.subspan(exchange_->plan().layout.tensors()[tensor].offset, values.size());
  const bool replace = update == TensorRule::Update::kReplace;
  present_[tensor] = !(replace && assigned_.slice() > 0) && !std::ranges::equal(start, values);
  if (!present_[tensor]) return true;
  if (replace) return AllBytes(values);
  std::ranges::transform(start, values, values.begin(), std::minus());
  return ScaleAndCheck(values, share);
}

void Session::SendPush(bool initial_weights) {
  proto::Push header;
  header.set_task(assigned_.id());
  header.set_step(assigned_.step());
  header.set_attempt(assigned_.attempt());
  header.set_index(assigned_.slice());
  if (initial_weights) header.set_initial_weights(true);
  stage_ = Stage::kPushing;
  exchange_->Push(now(), std::move(header), gradient_, present_);
}

void Session::Answer(proto::TaskResult::Outcome outcome) {
  stage_ = Stage::kIdle;
  if (exchange_) exchange_->StopWaiting();
  result_.set_outcome(outcome);
  SendReport();
}

void Session::End(proto::Ending ending) {
  if (link_.admitted()) SayGoodbye(std::nullopt);
  stage_ = Stage::kIdle;
  ending_ = std::move(ending);
}

void Session::SendReport() {
  proto::Report& envelope = link_.SendReport(now());
  proto::WorkerReport& report = *envelope.mutable_worker();
  if (result_.has_outcome()) *report.mutable_result() = result_;
  if (!exchange_) return;
  *envelope.mutable_generation() = exchange_->generation();
  if (activity() != proto::PULLING && stage_ != Stage::kPushing) return;
  report.set_waiting_task(assigned_.id());
  if (const auto shard = exchange_->silent_shard()) report.set_silent_shard(*shard);
}

}  // namespace pawl
