#include "worker/client/participant.h"

#include <cstdio>
#include <stdexcept>
#include <thread>

#include "common/base/limits.h"
#include "common/base/strings.h"
#include "common/model/rows.h"
#include "common/protocol/endings.h"
#include "common/run_folder/address_file.h"
#include "common/run_folder/run_folder.h"
#include "common/run_folder/status_file.h"

namespace pawl {
namespace {

// An address from another host may be trusted only once the status file has been seen to move.
Location LocatePatiently(const proto::Job& job) {
  const Time deadline = Now() + 4 * kStatusPeriod;
  while (true) {
    Location location = Locate(job);
    if (location.coordinator || Now() >= deadline || !ReadAddressFile(job.run().dir()).ok()) {
      return location;
    }
    std::this_thread::sleep_for(kStatusPeriod / 10);
  }
}

}  // namespace

Result<std::unique_ptr<Participant>> Participant::Join(const ClientOptions& options,
                                                       const ModelDeclaration& model,
                                                       const Program& program) {
  PAWL_ASSIGN_OR_RETURN(WorkerIdentity identity, Identify(options));
  Result<DeclaredModel> declared = Declare(model, program);
  const Status fits =
      declared.ok() ? ApplySettings(declared->spec.settings(), identity) : declared.status();
  if (!fits.ok()) {
    ReportFailureToJoin(options, fits.message());
    return fits;
  }
  std::unique_ptr<Participant> joined(
      new Participant(options, std::move(identity), *std::move(declared), model.tensors));
  Participant& self = *joined;
  PAWL_RETURN_IF_ERROR(self.Connect());
  if (const Status admitted = self.RunUntil([&] { return self.session().admitted(); });
      !admitted.ok()) {
    self.Depart(std::nullopt);
    return admitted;
  }
  if (self.state_ == State::kFinished)
    self.options_.log(fmt::format("{}: the run has already finished", self.identity_.hello.name()));
  return joined;
}

void Participant::ReportFailureToJoin(const ClientOptions& options, std::string_view error) {
  const Result<WorkerIdentity> identity = Identify(options);
  if (!identity.ok()) return;
  const Location location = LocatePatiently(identity->job);
  const Result<std::string> secret = ReadSecret(identity->job);
  Result<std::unique_ptr<Transport>> made = MakeZmqTransport(NewIncarnation());
  if (!location.coordinator || !secret.ok() || !made.ok()) return;
  Transport& transport = **made;
  transport.SetSecret(*secret);
  if (!transport.Dial(kCoordinatorLink, *location.coordinator).ok()) return;
  Message message;
  proto::Report& report = *message.header.mutable_report();
  *report.mutable_hello() = identity->hello;
  report.mutable_goodbye()->set_error(std::string(error.substr(0, kMaxErrorBytes)));
  report.set_wants_order(true);
  transport.Send(Peer::Dialled(kCoordinatorLink), message);
  std::vector<Incoming> answer;
  const Time deadline = Now() + Timing(identity->job.faults()).beat;
  while (answer.empty() && Now() < deadline) transport.Poll(deadline - Now(), answer);
}

Participant::Participant(ClientOptions options, WorkerIdentity identity, DeclaredModel model,
                         const std::vector<Tensor>& tensors)
    : options_(std::move(options)),
      identity_(std::move(identity)),
      model_(std::move(model)),
      memory_(model_.elements, SharingGroup(identity_.job.cluster())) {
  float* next = memory_.weights().data();
  for (const Tensor& tensor : tensors) next = std::ranges::copy(tensor.initial, next).out;
  memory_.frozen() = std::move(model_.frozen);
  *identity_.hello.mutable_model() = model_.spec;
  if (options_.log) return;
  options_.log = [](std::string_view line) {
    std::fputs((Printable(line, "\t") + '\n').c_str(), stderr);
  };
}

Result<Participant::Work> Participant::Next() {
  PAWL_RETURN_IF_ERROR(CheckProcess());
  if (duty_)
    return Status::BadInput("the loop cannot go on, since one of its callbacks did not return");
  if (connection_ && session().computing()) {
    return Status::BadInput(
        "each task must be pushed before the next is taken; for an evaluation, that is Report");
  }
  task_ = nullptr;
  // A worker with many slices in a row would otherwise hear nothing until the last.
  if (connection_ && session().task_ready()) PAWL_RETURN_IF_ERROR(Turn(false));
  const Status waited = RunUntil([&] {
    session().BeginLoop();  // It may be a new session.
    return session().task_ready() || session().duty_ready();
  });
  if (!last_events_.empty()) {
    duty_ = Duty::Kind::kEvents;
    return Work(Duty{.kind = *duty_, .events = std::exchange(last_events_, {})});
  }
  PAWL_RETURN_IF_ERROR(waited);
  if (!connection_) return Work();
  SetActivity(proto::COMPUTING);
  if (session().duty_ready()) {
    connection_->Flush();
    Duty duty = session().TakeDuty();
    duty_ = duty.kind;
    return Work(std::move(duty));
  }
  task_ = &(kept_task_ = session().TakeTask());
  // The session's own copy would not outlive an eviction.
  kept_indices_.assign(task_->indices.begin(), task_->indices.end());
  kept_task_.indices = kept_indices_;
  return Work(task_);
}

Status Participant::EndDuty(Duty::Outcome outcome) {
  PAWL_RETURN_IF_ERROR(CheckProcess());
  if (!duty_) return Status::BadInput("no duty is in hand");
  const Duty::Kind kind = *std::exchange(duty_, std::nullopt);
  if (!connection_) return {};
  session().EndDuty(Now(), kind, std::move(outcome));
  // A replica that is catching up may go from duty to duty, and must hear the run in between.
  return Turn(false);
}

std::string Participant::StreamPosition() {
  RequireTraining();
  return std::string(session().stream_position());
}

uint32_t Participant::slices() {
  RequireTraining();
  return session().slices();
}

Status Participant::SetStreamPosition(std::string position, bool ended) {
  RequireTraining();
  if (const uint64_t most = kMaxStreamPositionBytes / slices(); position.size() > most) {
    return Status::BadInput(fmt::format("a stream's position has {} bytes, and the limit is {}",
                                        position.size(), most));
  }
  session().SetStreamPosition(std::move(position), ended);
  return {};
}

Status Participant::Push(double loss, const Metrics& metrics, const Metrics& weights) {
  PAWL_RETURN_IF_ERROR(CheckAnswer(/*evaluation=*/false));
  PAWL_RETURN_IF_ERROR(CheckMetrics(metrics, weights, /*evaluation=*/false));
  if (contribution().OwesShortcut())
    return Status::BadInput("the gradients of this task's earlier slices are still on the device");
  session().Push(Now(), loss, metrics, weights);
  return SendAnswer();
}

Status Participant::Report(const Metrics& metrics, const Metrics& weights,
                           std::span<const AucSamples> aucs) {
  PAWL_RETURN_IF_ERROR(CheckAnswer(/*evaluation=*/true));
  SliceReport report = ReportOfMeans(metrics, weights);
  Metrics all = metrics;
  for (const auto& [name, logits, labels] : aucs) {
    if (logits.size() != labels.size() ||
        !std::ranges::all_of(labels, [](int32_t label) { return label == 0 || label == 1; })) {
      return Status::BadInput("each logit needs a label, which is 0 or 1");
    }
    if (logits.empty()) continue;
    if (!all.emplace(name, 0).second) {
      return Status::BadInput(
          fmt::format("a metric cannot be named '{}', which comes from the logits", name));
    }
    Ranking ranking;
    for (size_t i = 0; i < logits.size(); ++i) ranking.Add(logits[i], labels[i] == 1);
    proto::Ranking& described = *report.add_rankings();
    described.set_name(name);
    ranking.Describe(described);
  }
  PAWL_RETURN_IF_ERROR(CheckMetrics(metrics, weights, /*evaluation=*/true));
  PAWL_RETURN_IF_ERROR(CheckMetrics(all, {}, /*evaluation=*/true));
  return Report(std::move(report));
}

Status Participant::Report(SliceReport report) {
  PAWL_RETURN_IF_ERROR(CheckAnswer(/*evaluation=*/true));
  // A larger one might not fit a frame, and the coordinator would never hear of it.
  if (constexpr size_t kMost = kMaxFrameBytes / 2; report.ByteSizeLong() > kMost) {
    return Status::BadInput(fmt::format(
        "a slice of the evaluation reports more than {} bytes; raise train.slices", kMost));
  }
  session().Report(std::move(report));
  return SendAnswer();
}

std::span<const float> Participant::Weights(size_t tensor) const {
  return model_.tensors.at(tensor).In({}, memory_.weights());
}

std::optional<SlicePreview> Participant::Preview(uint64_t step, uint32_t slice) {
  return CheckTask().ok() ? session().Preview(step, slice) : std::nullopt;
}

std::span<float> Participant::Output(size_t tensor, bool buffer) {
  RequireTraining(tensor);
  if (session().contribution().IsClosed(tensor))
    throw std::logic_error("the tensor has already been sent ahead");
  if (model_.spec.tensors(static_cast<int>(tensor)).buffer() != buffer) {
    throw std::logic_error("a buffer has NewValues, and any other tensor a Gradient");
  }
  return session().contribution().Output(tensor);
}

Contribution& Participant::contribution() {
  RequireTraining();
  return session().contribution();
}

Status Participant::SetWeight(double weight) {
  PAWL_RETURN_IF_ERROR(CheckTask());
  if (task_->evaluation) return Status::BadInput("an evaluation has weights only for its metrics");
  if (session().contribution().IsAnyClosed()) {
    return Status::BadInput("a slice's weight must be set before any tensor is sent ahead");
  }
  PAWL_RETURN_IF_ERROR(CheckWeight("a slice", weight));
  session().contribution().SetWeight(weight);
  return {};
}

void Participant::SendAhead(size_t tensor) {
  RequireTraining(tensor);
  session().Close(tensor);
  connection_->Flush();
}

Status Participant::Prefetch(std::span<const TableIds> wanted) {
  PAWL_RETURN_IF_ERROR(CheckProcess());
  for (const TableIds& of_table : wanted)
    PAWL_RETURN_IF_ERROR(RowWidth(of_table.table, 0, 0).status());
  if (connection_) PAWL_RETURN_IF_ERROR(AwaitRows());
  if (!connection_) return {};
  session().Prefetch(wanted);
  connection_->Flush();
  return {};
}

Status Participant::Lookup(size_t table, std::span<const int64_t> ids, std::span<float> rows) {
  PAWL_RETURN_IF_ERROR(CheckTask());
  PAWL_ASSIGN_OR_RETURN(const size_t dim, RowWidth(table, ids.size(), rows.size()));
  PAWL_RETURN_IF_ERROR(AwaitRows());
  for (size_t done = 0, count = 0; done < ids.size(); done += count) {
    count = std::min(ids.size() - done, MostIdsInLookup(dim));
    session().BeginLookup(Now(), table, ids.subspan(done, count));
    PAWL_RETURN_IF_ERROR(RunLookup());
    session().EndLookup(rows.subspan(done * dim, count * dim));
  }
  return {};
}

Status Participant::AwaitRows() {
  if (!session().rows_on_their_way()) return {};
  session().AwaitRows(Now());
  return RunLookup();
}

Status Participant::RunLookup() {
  connection_->Flush();
  // Even with nothing to wait for, or the coordinator would seem silent.
  do {
    if (Status turned = Turn(session().looking_up()); !turned.ok()) {
      session().CancelLookup();
      return turned;
    }
    if (!connection_) return failure_;
  } while (session().looking_up());
  SetActivity(proto::COMPUTING);
  return {};
}

proto::DataFile Participant::File() {
  RequireTraining();
  return session().file();
}

void Participant::LookAhead(size_t table, std::span<const int64_t> ids) {
  if (!looks_ahead()) return;
  session().LookAhead(table, ids);
  connection_->Flush();
}

void Participant::AddRowGradients(size_t table, std::span<const int64_t> ids,
                                  std::span<const float> gradients) {
  RequireTraining();
  const Result<size_t> dim = RowWidth(table, ids.size(), gradients.size());
  if (!dim.ok()) throw std::logic_error(dim.status().message());
  session().AddRowGradients(table, ids, gradients);
}

Status Participant::CheckAnswer(bool evaluation) {
  PAWL_RETURN_IF_ERROR(CheckTask());
  if (evaluation != task_->evaluation) {
    return Status::BadInput("an evaluation is answered with Report, and training with Push");
  }
  return {};
}

Status Participant::SendAnswer() {
  connection_->Flush();
  const Status pushed = RunUntil([&] { return !session().pushing(); });
  // The program hears of a failure after the events that led to it.
  return last_events_.empty() ? pushed : Status();
}

Result<bool> Participant::RecheckFrozen(size_t tensor) {
  PAWL_RETURN_IF_ERROR(CheckProcess());
  if (!memory_.frozen().Has(tensor)) return Status::BadInput("no such frozen tensor has a dtype");
  if (connection_ && session().computing()) {
    return Status::BadInput("each task must be pushed before the next is taken");
  }
  PAWL_ASSIGN_OR_RETURN(const bool changed, memory_.frozen().Recheck(tensor));
  if (changed && connection_) {
    session().OnFrozenChanged(Now());
  } else if (changed) {
    has_final_weights_ = false;
  }
  return changed;
}

void Participant::SetPause(Time until, std::string_view reason) {
  if (!forked() && connection_ && connection_->heartbeats() != nullptr) {
    connection_->heartbeats()->SetPause(until, std::string(reason.substr(0, kMaxNameBytes)));
  }
}

void Participant::Depart(std::optional<std::string_view> error) {
  if (forked() || !connection_) return;
  session().SayGoodbye(error);
  connection_->Flush();
  connection_.reset();
  state_ = error ? State::kFailed : State::kLeft;
  failure_ = Status::Failed("this worker has left the run");
}

Status Participant::Connect() {
  connection_.reset();
  PAWL_ASSIGN_OR_RETURN(connection_,
                        Connection::Open(identity_.job, identity_.hello, memory_, options_.log));
  return {};
}

Status Participant::CheckProcess() const {
  if (!forked()) return {};
  return Status::BadInput("a forked child cannot use its parent's client");
}

Status Participant::CheckTask() {
  PAWL_RETURN_IF_ERROR(CheckProcess());
  return connection_ && session().computing() ? Status() : Status::BadInput("no task is in hand");
}

void Participant::RequireTraining(size_t tensor) {
  if (tensor >= model_.tensors.size()) throw std::out_of_range("no such tensor");
  RequireTraining();
}

void Participant::RequireTraining() {
  if (const Status held = CheckTask(); !held.ok()) throw std::logic_error(held.message());
  if (task_->evaluation) throw std::logic_error("an evaluation has no gradients");
}

Result<size_t> Participant::RowWidth(size_t table, size_t ids, size_t values) const {
  if (table >= static_cast<size_t>(model_.spec.tables_size()))
    return Status::BadInput("no such table");
  const proto::TableSpec& spec = model_.spec.tables(static_cast<int>(table));
  if (values == ids * spec.dim()) return size_t{spec.dim()};
  return Status::BadInput(fmt::format("table '{}' has rows of {}, so {} ids need {} values, not {}",
                                      spec.name(), spec.dim(), ids, ids * spec.dim(), values));
}

Status Participant::Turn(bool wait) {
  const Result<bool> ticked = connection_->Turn(wait);
  if (!ticked.ok()) {
    OnEnding(FailedEnding(ticked.status()));
  } else if (*ticked && options_.interrupted && options_.interrupted()) {
    return Status::Cancelled("interrupted");
  }
  return {};
}

Status Participant::RunUntil(const std::function<bool()>& done) {
  while (connection_ && (session().ending() || !done())) {
    if (session().ending()) {
      OnEnding(*session().ending());
      continue;
    }
    PAWL_RETURN_IF_ERROR(Turn(true));
  }
  SetActivity(proto::BETWEEN_TASKS);
  return failure_;
}

void Participant::OnEnding(proto::Ending ending) {
  connection_->Flush();
  if (ending.kind() == proto::Ending::EVICTED) {
    options_.log(fmt::format("{}; joining again", StatusOf(ending).message()));
    if (const auto run_id = session().bound_run_id()) identity_.hello.set_run_id(*run_id);
    const Status connected = Connect();
    if (connected.ok()) return;
    ending = FailedEnding(connected);
  }
  if (connection_) last_events_ = session().TakeEvents();
  has_final_weights_ = connection_ && session().has_final_weights();
  connection_.reset();
  failure_ = StatusOf(ending);
  stop_signal_ = ending.signal();
  if (!failure_.ok()) {
    state_ = State::kFailed;
  } else {
    state_ = ending.kind() == proto::Ending::FINISHED ? State::kFinished : State::kStopped;
  }
}

void Participant::SetActivity(proto::Activity activity) {
  if (connection_ && connection_->heartbeats() != nullptr) {
    connection_->heartbeats()->SetActivity(activity);
  }
}

}  // namespace pawl
