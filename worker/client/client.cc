#include "pawl/client.h"

#include <exception>

#include "worker/client/participant.h"

namespace pawl {

Result<std::unique_ptr<Client>> Client::Join(const ClientOptions& options,
                                             const ModelDeclaration& model) {
  PAWL_ASSIGN_OR_RETURN(std::unique_ptr<Participant> joined, Participant::Join(options, model));
  return std::unique_ptr<Client>(new Client(std::move(joined)));
}

void Client::ReportFailureToJoin(const ClientOptions& options, std::string_view error) {
  Participant::ReportFailureToJoin(options, error);
}

Client::Client(std::unique_ptr<Participant> impl)
    : impl_(std::move(impl)), exceptions_at_join_(std::uncaught_exceptions()) {}

Client::~Client() {
  if (impl_->forked()) {
    // The threads and sockets are the parent's, and waiting for them would hang.
    std::ignore = impl_.release();
  } else if (std::uncaught_exceptions() > exceptions_at_join_) {
    Fail("an exception ended the worker's loop");
  } else {
    Leave();
  }
}

Result<const Task*> Client::Next() {
  PAWL_ASSIGN_OR_RETURN(const Participant::Work work, impl_->Next());
  const auto* task = std::get_if<const Task*>(&work);
  return task != nullptr ? *task : nullptr;
}

std::optional<SlicePreview> Client::Preview(uint64_t step, uint32_t slice) const {
  return impl_->Preview(step, slice);
}

std::span<const float> Client::Weights(size_t tensor) const { return impl_->Weights(tensor); }

std::span<float> Client::Gradient(size_t tensor) { return impl_->Output(tensor, false); }

std::span<float> Client::NewValues(size_t tensor) { return impl_->Output(tensor, true); }

Status Client::SetWeight(double weight) { return impl_->SetWeight(weight); }

void Client::SendAhead(size_t tensor) { impl_->SendAhead(tensor); }

Status Client::Prefetch(std::span<const TableIds> wanted) { return impl_->Prefetch(wanted); }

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
  return impl_->Push(loss, metrics, metric_weights);
}

Status Client::Report(const Metrics& metrics, std::span<const float> logits,
                      std::span<const int32_t> labels, const Metrics& metric_weights) {
  const AucSamples auc = {"auc", logits, labels};
  return impl_->Report(metrics, metric_weights, std::span(&auc, 1));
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
