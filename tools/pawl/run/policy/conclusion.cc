#include "tools/pawl/run/policy/conclusion.h"

#include <algorithm>

#include "common/program/program.h"

namespace pawl::run {
namespace {

constexpr size_t kMostConsequences = 8;

bool Mentions(std::string_view text, std::string_view part) {
  return !part.empty() && text.find(part) != text.npos;
}

Fault CoordinatorFault(const Evidence& evidence) {
  const Departure& coordinator = evidence.coordinator;
  std::string cause = coordinator.error.empty() ? coordinator.Describe() : coordinator.error;
  // The coordinator knows that it waited for workers in vain, but not always what became of them.
  if (const auto& worker = evidence.missed_worker; worker && !Mentions(cause, worker->error)) {
    cause += "; " + worker->Describe();
  }
  return {coordinator.exit.status, cause, coordinator};
}

// Bad input comes first, since nothing else can be mended before it is.
std::optional<Fault> FindRootCause(const Evidence& evidence) {
  const Exit exit = evidence.coordinator.exit;
  if (evidence.fault && evidence.fault->exit_status == kExitBadInput) return evidence.fault;
  if (exit.HasStatus(0)) return std::nullopt;
  if (exit.HasStatus(kExitBadInput)) return CoordinatorFault(evidence);
  if (!evidence.fault && !exit.HasStatus(kExitFailed)) return std::nullopt;
  for (const Departure& other : evidence.others) {
    if (other.exit.HasStatus(kExitBadInput)) return Fault::Of(other, kExitBadInput);
  }
  return evidence.fault ? *evidence.fault : CoordinatorFault(evidence);
}

std::string DescribeConsequence(Departure departure, const Fault& root) {
  if (departure.exit.IsOnPurpose()) return departure.name + " was stopped";
  if (!Mentions(departure.error, root.culprit.error) &&
      !Mentions(root.culprit.error, departure.error)) {
    return departure.Describe();
  }
  departure.error.clear();
  return departure.Describe() + ", for the same reason";
}

Conclusion Failure(const Evidence& evidence, const Fault& root) {
  std::vector<Departure> consequences = evidence.others;
  consequences.push_back(evidence.coordinator);
  Conclusion conclusion = ReportFailure(root, std::move(consequences));
  // A coordinator that fails before it has loaded a checkpoint may have found none that it can.
  const bool coordinator_failed = evidence.coordinator.exit.HasStatus(kExitFailed) ||
                                  evidence.coordinator.exit.HasStatus(kExitBadInput);
  if (coordinator_failed ? evidence.logged.has_checkpoint : evidence.had_checkpoint) {
    conclusion.lines.emplace(
        conclusion.lines.end() - 1,
        "once the cause is gone, the same command resumes from the last checkpoint");
  }

  const std::string& reported = evidence.logged.reported_failure;
  const bool same = Mentions(root.cause, reported) || Mentions(reported, root.culprit.error);
  if (!same) conclusion.unreported_cause = root.cause;
  return conclusion;
}

Conclusion Stopped(const Evidence& evidence) {
  const Departure& coordinator = evidence.coordinator;
  Conclusion conclusion = {.exit_status = evidence.stop_signal != 0
                                              ? kExitSignalBase + evidence.stop_signal
                                              : coordinator.exit.status};
  if (!coordinator.exit.IsStop()) {
    conclusion.lines.push_back(
        fmt::format("warning: the run may not have been saved, since {}; the same command {}",
                    coordinator.Describe(),
                    evidence.had_checkpoint ? "resumes from the last checkpoint" : "tries again"));
  }
  return conclusion;
}

}  // namespace

Fault Fault::Of(const Departure& culprit, int exit_status) {
  return {exit_status,
          culprit.error.empty() ? culprit.Describe() : culprit.name + ": " + culprit.error,
          culprit};
}

Conclusion ReportFailure(const Fault& root, std::vector<Departure> consequences) {
  std::erase_if(consequences,
                [&](const Departure& departure) { return departure.name == root.culprit.name; });

  Conclusion conclusion = {.exit_status = root.exit_status};
  for (size_t i = 0; i < std::min(consequences.size(), kMostConsequences); ++i) {
    conclusion.lines.push_back("consequence: " + DescribeConsequence(consequences[i], root));
  }
  if (consequences.size() > kMostConsequences) {
    conclusion.lines.push_back(
        fmt::format("consequence: {} more ended", consequences.size() - kMostConsequences));
  }
  conclusion.lines.push_back("error: " + root.cause);
  return conclusion;
}

Conclusion ReportFinish(const std::vector<Departure>& others) {
  Conclusion conclusion;
  for (const Departure& other : others) {
    if (other.exit.HasStatus(0) || other.exit.IsOnPurpose()) continue;
    conclusion.lines.push_back("warning: the run finished, but " + other.Describe());
  }
  return conclusion;
}

Conclusion Conclude(const Evidence& evidence) {
  if (const std::optional<Fault> root = FindRootCause(evidence)) return Failure(evidence, *root);
  return evidence.coordinator.exit.HasStatus(0) ? ReportFinish(evidence.others) : Stopped(evidence);
}

}  // namespace pawl::run
