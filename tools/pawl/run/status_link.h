#ifndef PAWL_TOOLS_PAWL_RUN_STATUS_LINK_H_
#define PAWL_TOOLS_PAWL_RUN_STATUS_LINK_H_

#include <deque>
#include <memory>
#include <vector>

#include "common/base/clock.h"
#include "common/protocol/timing.h"
#include "common/transport/transport.h"
#include "proto/job.pb.h"

namespace pawl::run {

// Keeps asking a job's coordinator for the run's status, wherever it is by now.
class StatusLink {
 public:
  struct Answer {
    proto::RunStatus status;
    Time asked;  // Not later than the request.
  };

  // `transport` has the run's secret.
  StatusLink(const proto::Job& job, std::unique_ptr<Transport> transport);

  // Sends a request if one is due, and returns the answers that have come. It does not wait.
  std::vector<Answer> Poll(Time now);

  // Every request from now on names these as dead. If there are any, Hurry sends one at once.
  void SetDeaths(const std::vector<proto::RunStatus::Process>& dead);
  void Hurry(Time now);

  // Drops whatever the coordinator still had to say, and looks for the next one.
  void Reset() { dialled_ = false; }

  // The longest that the caller should leave between polls.
  Duration period() const { return interval_ / 2; }

 private:
  void Ask(Time now);
  void Redial(Time now);

  const proto::Job& job_;
  const Timing timing_;
  const Duration interval_;
  std::unique_ptr<Transport> transport_;
  bool dialled_ = false;
  Time stirred_;  // When the connection last gave a sign of life.
  Message request_;
  Time next_request_;
  std::deque<Time> unanswered_;
};

}  // namespace pawl::run

#endif  // PAWL_TOOLS_PAWL_RUN_STATUS_LINK_H_
