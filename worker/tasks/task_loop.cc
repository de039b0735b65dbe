#include "worker/tasks/task_loop.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <functional>
#include <variant>

#include "worker/models/report.h"

namespace pawl {
namespace {

// The client keeps a model's tensors, and their gradients, end to end.
template <typename Float>
std::span<const float> EndToEnd(const std::vector<std::span<Float>>& tensors) {
  return {tensors.front().data(), tensors.back().data() + tensors.back().size()};
}

}  // namespace

TaskLoop::TaskLoop(const proto::Job& job, Participant& client, Device& device, BuiltInModel& model,
                   const Dataset& data, LoadOptions options)
    : client_(client),
      device_(device),
      model_(model),
      data_(data),
      options_(std::move(options)),
      pause_limit_(FromSeconds(job.faults().startup_timeout())),
      weights_(model.tensors()),
      gradients_(model.trained_tensors()) {
  if (job.data().follow()) files_.emplace(job, data, options_);
}

Status TaskLoop::Run() {
  // The client asks only while it waits, and a busy worker may never wait long.
  while (!options_.interrupted()) {
    PAWL_ASSIGN_OR_RETURN(const Participant::Work work, client_.Next());
    if (std::holds_alternative<std::monostate>(work)) return {};
    if (const Duty* duty = std::get_if<Duty>(&work)) {
      PAWL_RETURN_IF_ERROR(Survey(*duty));
      continue;
    }
    const Task& task = *std::get<const Task*>(work);
    PAWL_RETURN_IF_ERROR(task.evaluation ? Evaluate(task) : Train(task));
  }
  return Status::Cancelled("interrupted");
}

Status TaskLoop::Survey(const Duty& duty) {
  if (!files_) return Status::BadInput("the run follows files, and data.follow is not set here");
  ahead_.indices.clear();
  Duty::Outcome outcome;
  PAWL_RETURN_IF_ERROR(WhilePaused("looking for the next file", [&]() -> Status {
    PAWL_ASSIGN_OR_RETURN(outcome.survey, files_->FindNext(duty.files));
    return {};
  }));
  return client_.EndDuty(std::move(outcome));
}

Status TaskLoop::Evaluate(const Task& task) {
  if (!data_.eval) return Status::BadInput("the run evaluates, and data.eval is not set here");
  PAWL_RETURN_IF_ERROR(Gather(*data_.eval, task));
  PinWeights();
  PAWL_ASSIGN_OR_RETURN(
      SliceReport report,
      model_.Evaluate(weights_, std::bind_front(&Participant::Lookup, &client_), batch_));
  return client_.Report(std::move(report));
}

Status TaskLoop::Train(const Task& task) {
  if (task.indices.empty()) return client_.Push(0);  // The end of a followed file.
  PAWL_ASSIGN_OR_RETURN(Samples* const samples, TrainingSamples());
  if (std::ranges::equal(task.indices, ahead_.indices)) {
    std::swap(batch_, ahead_.batch);
  } else {
    PAWL_RETURN_IF_ERROR(Gather(*samples, task));
  }
  ahead_.indices.clear();
  PinWeights();
  if (const std::optional<double> weight = SliceWeight(batch_))
    PAWL_RETURN_IF_ERROR(client_.SetWeight(*weight));
  for (size_t i = 0; i < gradients_.size(); ++i)
    gradients_[i] = client_.Output(i, /*buffer=*/false);
  device_.Pin(EndToEnd(gradients_), Device::Use::kOutput, client_.memory_version());

  const LookUpRows look_up = [&](size_t table, auto ids, auto rows) {
    Status found = client_.Lookup(table, ids, rows);
    // The shards then read their disks while this worker computes.
    if (table + 1 == model_.tables().size() && client_.looks_ahead()) LookAhead(*samples, task);
    return found;
  };
  PAWL_ASSIGN_OR_RETURN(
      const Score score,
      model_.Differentiate(weights_, look_up, batch_, gradients_,
                           std::bind_front(&Participant::SendAhead, &client_),
                           std::bind_front(&Participant::AddRowGradients, &client_)));
  // With a slice in each step, the next batch is read while the shards add and update.
  const bool keeps_slice =
      std::exchange(expected_, {task.step + 1, task.slice}) == std::pair(task.step, task.slice);
  std::optional<SlicePreview> next;
  if (keeps_slice && ahead_.indices.empty()) next = client_.Preview(task.step + 1, task.slice);
  PAWL_RETURN_IF_ERROR(client_.Push(score.loss));
  ReadAhead(*samples, std::move(next));
  if (!keeps_slice || ahead_.indices.empty() || model_.tables().empty()) return {};
  std::vector<TableIds> wanted(model_.tables().size());
  for (size_t table = 0; table < wanted.size(); ++table) wanted[table] = {table, ahead_.batch.ids};
  return client_.Prefetch(wanted);
}

Result<Samples*> TaskLoop::TrainingSamples() {
  if (!files_) return data_.train.get();
  if (const proto::DataFile file = client_.File(); !files_->Holds(file)) {
    ahead_.indices.clear();
    PAWL_RETURN_IF_ERROR(WhilePaused("converting its data", [&] { return files_->Hold(file); }));
  }
  return &files_->samples();
}

Status TaskLoop::Gather(Samples& samples, const Task& task) {
  while (true) {
    Status status = samples.Gather(task.indices, batch_);
    if (status.code() != Status::Code::kDamaged) return status;
    options_.log(status.message());
    PAWL_RETURN_IF_ERROR(
        WhilePaused("converting its data again", [&] { return samples.Repair(); }));
  }
}

void TaskLoop::PinWeights() {
  for (size_t i = 0; i < weights_.size(); ++i) weights_[i] = client_.Weights(i);
  device_.Pin(EndToEnd(weights_), Device::Use::kInput, client_.memory_version());
}

void TaskLoop::ReadAhead(Samples& samples, std::optional<SlicePreview> next) {
  // A failure shows again in that task.
  if (next && samples.Gather(next->indices, ahead_.batch).ok())
    ahead_.indices = std::move(next->indices);
}

void TaskLoop::LookAhead(Samples& samples, const Task& task) {
  ReadAhead(samples, client_.Preview(task.step + 1, task.slice));
  if (ahead_.indices.empty()) return;
  const absl::flat_hash_set<int64_t> distinct(ahead_.batch.ids.begin(), ahead_.batch.ids.end());
  const std::vector<int64_t> ids(distinct.begin(), distinct.end());
  for (size_t table = 0; table < model_.tables().size(); ++table) client_.LookAhead(table, ids);
}

Status TaskLoop::WhilePaused(std::string_view reason, const std::function<Status()>& work) {
  client_.SetPause(Now() + pause_limit_, reason);
  Status status = work();
  client_.SetPause(Time(), {});
  return status;
}

}  // namespace pawl
