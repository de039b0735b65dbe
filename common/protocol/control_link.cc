#include "common/protocol/control_link.h"

#include "common/job/ranges.h"

namespace pawl {

ControlLink::ControlLink(Outbox& outbox, const Timing& timing, proto::Hello hello)
    : outbox_(outbox),
      timing_(timing),
      hello_(std::move(hello)),
      bound_to_run_(hello_.has_run_id()) {}

bool ControlLink::searching(Time now) const {
  // Not after any silence: this member may have been too busy to ask.
  return !admitted_ || (unanswered_since_ && now - *unanswered_since_ >= timing_.beat);
}

void ControlLink::OnLocation(Time now, Location location) {
  const bool moved = location.coordinator &&
                     (!location_.coordinator ||
                      location.coordinator->address() != location_.coordinator->address() ||
                      location.coordinator->encrypted() != location_.coordinator->encrypted());
  // A coordinator withdraws its address a moment before its last orders arrive.
  if (!location.coordinator) location.coordinator = location_.coordinator;
  location_ = std::move(location);
  if (!location_.run_id.empty() && !bound_to_run_) hello_.set_run_id(location_.run_id);
  if (moved) Dial(now);
}

const proto::Order* ControlLink::Accept(Time now, const Incoming& incoming) {
  if (incoming.peer != Peer::Dialled(kCoordinatorLink)) return nullptr;
  if (incoming.kind == Incoming::Kind::kStirred) stirred_ = now;
  if (incoming.kind == Incoming::Kind::kReset) {
    // The coordinator may have died, and the run stands until its successor is found.
    unanswered_since_ = now - timing_.beat;
    next_report_ = now;
  }
  refused_ = refused_ || incoming.kind == Incoming::Kind::kRefused;
  if (incoming.kind == Incoming::Kind::kNoHandshake && !no_handshake_since_) {
    no_handshake_since_ = now;
  }
  if (!incoming.message.header.has_order()) return nullptr;

  const proto::Order& order = incoming.message.header.order();
  if (order.coordinator() != coordinator_) {
    // The lock keeps two coordinators from living at once, so this one must be the newer.
    if (order.report_sequence() <= adopted_after_report_) return nullptr;
    coordinator_ = order.coordinator();
    adopted_after_report_ = report_sequence_;
  } else if (order.sequence() <= order_sequence_) {
    return nullptr;
  }
  order_sequence_ = order.sequence();
  heard_ = now;
  unanswered_since_.reset();
  warned_ = false;
  refused_ = false;
  no_handshake_since_.reset();

  if (order.has_run_id()) {
    hello_.set_run_id(order.run_id());
    bound_to_run_ = true;
  }
  const bool member = order.standing() == proto::Order::MEMBER;
  if (!std::exchange(admitted_, member) && member) next_report_ = now;
  ever_admitted_ = ever_admitted_ || admitted_;
  if (!admitted_ && !said_hello_) next_report_ = now;
  if (order.standing() != proto::Order::WAITING) {
    obstructed_since_.reset();
  } else if (!obstructed_since_) {
    obstructed_since_ = now;
    outbox_.Note(fmt::format("{} waits to join: {}", hello_.name(), order.detail()));
  }
  obstacle_ = order.detail();
  return &order;
}

Status ControlLink::Check(Time now) {
  const auto refusal = [&](std::string_view why) {
    return Status::Failed(
        fmt::format("the coordinator at {} refused {}: {}", Address(), hello_.name(), why));
  };
  if (obstructed_since_ && heard_ - *obstructed_since_ > 2 * timing_.heartbeat_timeout) {
    return refusal(obstacle_);
  }
  if (!ever_admitted_ && !location_.from_folder) {
    if (refused_) return refusal("the secret is wrong");
    if (no_handshake_since_ && now - *no_handshake_since_ > timing_.heartbeat_timeout) {
      return refusal(
          "the handshake fails, so the secret is wrong, cluster.encrypt differs, or "
          "that is not a Pawl coordinator");
    }
  }
  if (silence(now) > timing_.redial_after && location_.coordinator &&
      now - stirred_ > timing_.redial_after) {
    Dial(now);
  }
  if (silence(now) <= std::min(timing_.heartbeat_timeout, timing_.give_up_after)) return {};
  const std::string trouble =
      location_.coordinator ? fmt::format("the coordinator (shard 0) at {} has been silent for {}",
                                          Address(), FormatDuration(silence(now)))
                            : fmt::format("there has been no coordinator (shard 0) for {}: {}",
                                          FormatDuration(silence(now)), location_.problem);
  if (silence(now) > timing_.give_up_after) return Status::Failed(trouble);
  if (!std::exchange(warned_, true)) {
    outbox_.Note(fmt::format(
        "{}: {}; waiting up to {}{}", hello_.name(), trouble, FormatDuration(timing_.give_up_after),
        location_.coordinator || ever_admitted_ ? "" : " for `pawl run` or ps_server to start it"));
  }
  return {};
}

proto::Report& ControlLink::SendReport(Time now) {
  proto::Report& report = *outbox_.SendTo(Peer::Dialled(kCoordinatorLink)).mutable_report();
  report.set_sequence(++report_sequence_);
  report.set_coordinator(coordinator_);
  report.set_order_sequence(order_sequence_);
  if (report_due(now)) {
    report.set_wants_order(true);
    if (!unanswered_since_) unanswered_since_ = now;
    next_report_ = now + timing_.beat;
  }
  said_hello_ = !admitted_;
  if (said_hello_) *report.mutable_hello() = hello_;
  return report;
}

void ControlLink::Dial(Time now) {
  outbox_.network.emplace_back(Outbox::Dial{kCoordinatorLink, *location_.coordinator});
  stirred_ = now;
  next_report_ = now;
}

std::string ControlLink::Address() const {
  return location_.coordinator ? location_.coordinator->address() : "an unknown address";
}

Result<std::shared_ptr<const Plan>> PlanFromSetup(const proto::Setup& setup,
                                                  const proto::ModelSpec& model) {
  const proto::Job& job = setup.job();
  PAWL_RETURN_IF_ERROR(CheckRanges(job).Within("the coordinator sent a malformed job"));
  if (setup.parcel_elements() == 0 || setup.parcel_elements() > kParcelElements ||
      !job.train().has_slices() || job.optimizer().betas_size() != 2) {
    return Status::BadInput("the coordinator sent a malformed job");
  }
  return Plan::Make(job, model, setup.parcel_elements());
}

proto::Hello MakeHello(const proto::Job& job, const std::string& name, int64_t pid,
                       const std::string& host) {
  proto::Hello hello;
  hello.set_protocol_version(kProtocolVersion);
  hello.set_name(name);
  hello.set_pid(pid);
  hello.set_host(host);
  hello.set_seed(job.run().seed());
  hello.set_batch_size(job.train().batch_size());
  hello.set_numeric_transform(job.data().numeric_transform());
  return hello;
}

}  // namespace pawl
