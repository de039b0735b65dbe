#include "tools/pawl/run/status_link.h"

#include <algorithm>

#include "common/run_folder/run_folder.h"

namespace pawl::run {

StatusLink::StatusLink(const proto::Job& job, std::unique_ptr<Transport> transport)
    : job_(job),
      timing_(job.faults()),
      interval_(std::min<Duration>(timing_.beat, std::chrono::milliseconds(100))),
      transport_(std::move(transport)) {
  request_.header.mutable_status_request();
}

std::vector<StatusLink::Answer> StatusLink::Poll(Time now) {
  std::vector<Incoming> arrived;
  transport_->Poll(Duration(), arrived);
  std::vector<Answer> answers;
  bool reset = false;
  for (Incoming& incoming : arrived) {
    if (incoming.kind == Incoming::Kind::kStirred) stirred_ = now;
    reset = reset || incoming.kind == Incoming::Kind::kReset;
    if (!dialled_ || unanswered_.empty() || !incoming.message.header.has_status()) continue;
    // Answers come in order. After a lost one this is an earlier request's time, which is safe.
    answers.push_back({std::move(*incoming.message.header.mutable_status()), unanswered_.front()});
    unanswered_.pop_front();
  }
  // A connection that is only slow is kept, until its answers are too old to be of use.
  const Duration waited = unanswered_.empty() ? Duration() : now - unanswered_.front();
  const bool silent = std::min(waited, now - stirred_) >= timing_.redial_after ||
                      waited >= timing_.heartbeat_timeout + timing_.reconnect;
  if (!dialled_ || silent || reset) Redial(now);
  if (dialled_ && now >= next_request_) Ask(now);
  return answers;
}

void StatusLink::SetDeaths(const std::vector<proto::RunStatus::Process>& dead) {
  request_.header.mutable_status_request()->mutable_dead()->Assign(dead.begin(), dead.end());
}

void StatusLink::Hurry(Time now) {
  if (dialled_ && !request_.header.status_request().dead().empty()) Ask(now);
}

void StatusLink::Ask(Time now) {
  transport_->Send(Peer::Dialled(kCoordinatorLink), request_);
  unanswered_.push_back(now);
  next_request_ = now + interval_;
}

void StatusLink::Redial(Time now) {
  unanswered_.clear();
  const std::optional<proto::Endpoint> endpoint = Locate(job_).coordinator;
  dialled_ = endpoint && transport_->Dial(kCoordinatorLink, *endpoint).ok();
  next_request_ = now;
}

}  // namespace pawl::run
