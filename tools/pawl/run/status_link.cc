#include "tools/pawl/run/status_link.h"

#include <algorithm>

#include "common/run_folder/run_folder.h"

namespace pawl::run {

StatusLink::StatusLink(const proto::Job& job, std::unique_ptr<Transport> transport)
    : job_(job),
      timing_(job.faults()),
      interval_(std::min<Duration>(timing_.beat, std::chrono::milliseconds(100))),
      transport_(std::move(transport)) {}

std::vector<StatusLink::Answer> StatusLink::Poll(Time now) {
  std::vector<Incoming> arrived;
  transport_->Poll(Duration(), arrived);
  std::vector<Answer> answers;
  for (Incoming& incoming : arrived) {
    if (!dialled_ || unanswered_.empty() || !incoming.message.header.has_status()) continue;
    // Answers come in order. After a lost one this is an earlier request's time, which is safe.
    answers.push_back({std::move(*incoming.message.header.mutable_status()), unanswered_.front()});
    unanswered_.pop_front();
  }
  const bool silent = !unanswered_.empty() && now - unanswered_.front() >= timing_.redial_after;
  if (!dialled_ || silent) Redial(now);
  if (dialled_ && now >= next_request_) {
    Message request;
    request.header.mutable_status_request();
    transport_->Send(Peer::Dialled(kCoordinatorLink), request);
    unanswered_.push_back(now);
    next_request_ = now + interval_;
  }
  return answers;
}

void StatusLink::Redial(Time now) {
  unanswered_.clear();
  const std::optional<proto::Endpoint> endpoint = Locate(job_).coordinator;
  dialled_ = endpoint && transport_->Dial(kCoordinatorLink, *endpoint).ok();
  next_request_ = now;
}

}  // namespace pawl::run
