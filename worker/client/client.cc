#include "pawl/client.h"

#include <cstdio>
#include <exception>
#include <stdexcept>
#include <thread>

#include "common/base/limits.h"
#include "common/base/strings.h"
#include "common/model/rows.h"
#include "common/os/fork_count.h"
#include "common/protocol/endings.h"
#include "common/run_folder/address_file.h"
#include "common/run_folder/run_folder.h"
#include "common/run_folder/status_file.h"
#include "worker/client/connection.h"
#include "worker/client/declaration.h"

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

class Client::Impl {
 public:
  Impl(ClientOptions options, WorkerIdentity identity, DeclaredModel model,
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

  Status Join() {
    PAWL_RETURN_IF_ERROR(Connect());
    PAWL_RETURN_IF_ERROR(RunUntil([&] { return session().admitted(); }));
    if (state_ == State::kFinished) {
      options_.log(fmt::format("{}: the run has already finished", identity_.hello.name()));
    }
    return {};
  }

  Result<const Task*> Next() {
    PAWL_RETURN_IF_ERROR(CheckProcess());
    if (connection_ && session().computing()) {
      return Status::BadInput(
          "each task must be pushed before the next is taken; for an evaluation, that is Report");
    }
    task_ = nullptr;
    // A worker with many slices in a row would otherwise hear nothing until the last.
    if (connection_ && session().task_ready()) PAWL_RETURN_IF_ERROR(Turn(false));
    PAWL_RETURN_IF_ERROR(RunUntil([&] { return session().task_ready(); }));
    if (!connection_) return task_;
    task_ = &(kept_task_ = session().TakeTask());
    // The session's own copy would not outlive an eviction.
    kept_indices_.assign(task_->indices.begin(), task_->indices.end());
    kept_task_.indices = kept_indices_;
    SetActivity(proto::COMPUTING);
    return task_;
  }

  std::span<const float> Weights(size_t tensor) const {
    return model_.tensors.at(tensor).In({}, memory_.weights());
  }

  std::optional<SlicePreview> Preview(uint64_t step, uint32_t slice) {
    return CheckTask().ok() ? session().Preview(step, slice) : std::nullopt;
  }

  std::span<float> Output(size_t tensor, bool buffer) {
    RequireTraining(tensor);
    if (session().IsClosed(tensor))
      throw std::logic_error("the tensor has already been sent ahead");
    if (model_.spec.tensors(static_cast<int>(tensor)).buffer() != buffer) {
      throw std::logic_error("a buffer has NewValues, and any other tensor a Gradient");
    }
    return session().Output(tensor);
  }

  Status SetWeight(double weight) {
    PAWL_RETURN_IF_ERROR(CheckTask());
    if (task_->evaluation)
      return Status::BadInput("an evaluation has weights only for its metrics");
    if (session().IsAnyClosed()) {
      return Status::BadInput("a slice's weight must be set before any tensor is sent ahead");
    }
    PAWL_RETURN_IF_ERROR(CheckWeight("a slice", weight));
    session().SetWeight(weight);
    return {};
  }

  void SendAhead(size_t tensor) {
    RequireTraining(tensor);
    session().Close(tensor);
    connection_->Flush();
  }

  Status Lookup(size_t table, std::span<const int64_t> ids, std::span<float> rows) {
    PAWL_RETURN_IF_ERROR(CheckTask());
    PAWL_ASSIGN_OR_RETURN(const size_t dim, RowWidth(table, ids.size(), rows.size()));
    for (size_t done = 0, count = 0; done < ids.size(); done += count) {
      count = std::min(ids.size() - done, MostIdsInLookup(dim));
      session().BeginLookup(Now(), table, ids.subspan(done, count));
      connection_->Flush();
      // Even with nothing to wait for, or the coordinator would seem silent.
      do {
        if (Status turned = Turn(session().looking_up()); !turned.ok()) {
          session().CancelLookup();
          return turned;
        }
        if (!connection_) return failure_;
      } while (session().looking_up());
      session().EndLookup(table, rows.subspan(done * dim, count * dim));
    }
    SetActivity(proto::COMPUTING);
    return {};
  }

  void AddRowGradients(size_t table, std::span<const int64_t> ids,
                       std::span<const float> gradients) {
    RequireTraining();
    const Result<size_t> dim = RowWidth(table, ids.size(), gradients.size());
    if (!dim.ok()) throw std::logic_error(dim.status().message());
    session().AddRowGradients(table, ids, gradients);
  }

  Status Answer(bool evaluation, double loss, const Metrics& metrics, const Metrics& weights,
                const Ranking& ranking = {}) {
    PAWL_RETURN_IF_ERROR(CheckTask());
    if (evaluation != task_->evaluation) {
      return Status::BadInput("an evaluation is answered with Report, and training with Push");
    }
    PAWL_RETURN_IF_ERROR(CheckMetrics(metrics, weights, evaluation));
    if (evaluation) {
      session().Report(metrics, ranking, weights);
    } else {
      session().Push(Now(), loss, metrics, weights);
    }
    connection_->Flush();
    return RunUntil([&] { return !session().pushing(); });
  }

  Result<bool> RecheckFrozen(size_t tensor) {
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

  void SetPause(Time until, std::string_view reason) {
    if (!forked() && connection_ && connection_->heartbeats() != nullptr) {
      connection_->heartbeats()->SetPause(until, std::string(reason.substr(0, kMaxNameBytes)));
    }
  }

  void Depart(std::optional<std::string_view> error) {
    if (forked() || !connection_) return;
    session().SayGoodbye(error);
    connection_->Flush();
    connection_.reset();
    state_ = error ? State::kFailed : State::kLeft;
    failure_ = Status::Failed("this worker has left the run");
  }

  const WorkerIdentity& identity() const { return identity_; }
  uint64_t memory_version() const { return memory_.version(); }
  bool forked() const { return ForkCount() != forks_at_join_; }
  bool unwinding() const { return std::uncaught_exceptions() > exceptions_at_join_; }
  State state() const { return state_; }
  int stop_signal() const { return stop_signal_; }
  bool has_final_weights() const { return has_final_weights_; }

 private:
  Session& session() { return connection_->session(); }

  Status Connect() {
    connection_.reset();
    PAWL_ASSIGN_OR_RETURN(connection_,
                          Connection::Open(identity_.job, identity_.hello, memory_, options_.log));
    return {};
  }

  Status CheckProcess() const {
    if (!forked()) return {};
    return Status::BadInput("a forked child cannot use its parent's client");
  }

  Status CheckTask() {
    PAWL_RETURN_IF_ERROR(CheckProcess());
    return connection_ && session().computing() ? Status() : Status::BadInput("no task is in hand");
  }

  void RequireTraining(size_t tensor) {
    if (tensor >= model_.tensors.size()) throw std::out_of_range("no such tensor");
    RequireTraining();
  }

  void RequireTraining() {
    if (const Status held = CheckTask(); !held.ok()) throw std::logic_error(held.message());
    if (task_->evaluation) throw std::logic_error("an evaluation has no gradients");
  }

  Result<size_t> RowWidth(size_t table, size_t ids, size_t values) const {
    if (table >= static_cast<size_t>(model_.spec.tables_size()))
      return Status::BadInput("no such table");
    const proto::TableSpec& spec = model_.spec.tables(static_cast<int>(table));
    if (values == ids * spec.dim()) return size_t{spec.dim()};
    return Status::BadInput(
        fmt::format("table '{}' has rows of {}, so {} ids need {} values, not {}", spec.name(),
                    spec.dim(), ids, ids * spec.dim(), values));
  }

  Status Turn(bool wait) {
    const Result<bool> ticked = connection_->Turn(wait);
    if (!ticked.ok()) {
      OnEnding(FailedEnding(ticked.status()));
    } else if (*ticked && options_.interrupted && options_.interrupted()) {
      return Status::Cancelled("interrupted");
    }
    return {};
  }

  // Also returns once this worker's part in the run is over, and then there is no connection.
  template <typename Condition>
  Status RunUntil(Condition done) {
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

  // By value: it may belong to the session, which goes.
  void OnEnding(proto::Ending ending) {
    connection_->Flush();
    if (ending.kind() == proto::Ending::EVICTED) {
      options_.log(fmt::format("{}; joining again", StatusOf(ending).message()));
      if (const auto run_id = session().bound_run_id()) identity_.hello.set_run_id(*run_id);
      const Status connected = Connect();
      if (connected.ok()) return;
      ending = FailedEnding(connected);
    }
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

  void SetActivity(proto::Activity activity) {
    if (connection_ && connection_->heartbeats() != nullptr) {
      connection_->heartbeats()->SetActivity(activity);
    }
  }

  const uint64_t forks_at_join_ = ForkCount();
  const int exceptions_at_join_ = std::uncaught_exceptions();
  ClientOptions options_;
  WorkerIdentity identity_;
  DeclaredModel model_;
  WorkerMemory memory_;
  std::unique_ptr<Connection> connection_;

  const Task* task_ = nullptr;
  Task kept_task_;
  std::vector<int64_t> kept_indices_;

  State state_ = State::kRunning;
  Status failure_;
  int stop_signal_ = 0;
  bool has_final_weights_ = false;
};

Result<std::unique_ptr<Client>> Client::Join(const ClientOptions& options,
                                             const ModelDeclaration& model) {
  PAWL_ASSIGN_OR_RETURN(WorkerIdentity identity, Identify(options));
  Result<DeclaredModel> declared = Declare(model);
  if (!declared.ok()) {
    ReportFailureToJoin(options, declared.status().message());
    return declared.status();
  }
  std::unique_ptr<Client> client(new Client(
      std::make_unique<Impl>(options, std::move(identity), *std::move(declared), model.tensors)));
  if (const Status joined = client->impl_->Join(); !joined.ok()) return joined;
  return client;
}

void Client::ReportFailureToJoin(const ClientOptions& options, std::string_view error) {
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

Client::Client(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

Client::~Client() {
  if (impl_->forked()) {
    // The threads and sockets are the parent's, and waiting for them would hang.
    std::ignore = impl_.release();
  } else if (impl_->unwinding()) {
    Fail("an exception ended the worker's loop");
  } else {
    Leave();
  }
}

Result<const Task*> Client::Next() { return impl_->Next(); }

std::optional<SlicePreview> Client::Preview(uint64_t step, uint32_t slice) const {
  return impl_->Preview(step, slice);
}

std::span<const float> Client::Weights(size_t tensor) const { return impl_->Weights(tensor); }

std::span<float> Client::Gradient(size_t tensor) { return impl_->Output(tensor, false); }

std::span<float> Client::NewValues(size_t tensor) { return impl_->Output(tensor, true); }

Status Client::SetWeight(double weight) { return impl_->SetWeight(weight); }

void Client::SendAhead(size_t tensor) { impl_->SendAhead(tensor); }

Status Client::Lookup(size_t table, std::span<const int64_t> ids, std::span<float> rows) {
  return impl_->Lookup(table, ids, rows);
}

void Client::AddRowGradients(size_t table, std::span<const int64_t> ids,
                             std::span<const float> gradients) {
  impl_->AddRowGradients(table, ids, gradients);
}

Result<bool> Client::RecheckFrozen(size_t tensor) { return impl_->RecheckFrozen(tensor); }

uint64_t Client::memory_version() const { return impl_->memory_version(); }

Status Client::Push(double loss, const Metrics& metrics, const Metrics& metric_weights) {
  return impl_->Answer(false, loss, metrics, metric_weights);
}

Status Client::Report(const Metrics& metrics, std::span<const float> logits,
                      std::span<const int32_t> labels, const Metrics& metric_weights) {
  if (logits.size() != labels.size() ||
      !std::ranges::all_of(labels, [](int32_t label) { return label == 0 || label == 1; })) {
    return Status::BadInput("each logit needs a label, which is 0 or 1");
  }
  if (!logits.empty() && metrics.contains("auc")) {
    return Status::BadInput("a metric cannot be named 'auc', which comes from the logits");
  }
  Ranking ranking;
  for (size_t i = 0; i < logits.size(); ++i) ranking.Add(logits[i], labels[i] == 1);
  return impl_->Answer(true, 0, metrics, metric_weights, ranking);
}

void Client::Pause(std::string_view reason, std::chrono::milliseconds limit) {
  impl_->SetPause(Now() + FromSeconds(std::chrono::duration<double>(limit).count()), reason);
}

void Client::Resume() { impl_->SetPause(Time(), {}); }

void Client::Leave() { impl_->Depart(std::nullopt); }

void Client::Fail(std::string_view error) { impl_->Depart(error); }

const std::string& Client::name() const { return impl_->identity().hello.name(); }

const std::string& Client::run_dir() const { return impl_->identity().job.run().dir(); }

Client::State Client::state() const { return impl_->state(); }

int Client::stop_signal() const { return impl_->stop_signal(); }

bool Client::has_final_weights() const { return impl_->has_final_weights(); }

}  // namespace pawl
