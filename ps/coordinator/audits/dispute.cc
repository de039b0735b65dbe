#include "ps/coordinator/audits/dispute.h"

#include <algorithm>

namespace pawl {
namespace {

size_t FirstDifference(const Hashes& a, const Hashes& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

bool IsSteady(const std::vector<Hashes>& results) {
  return std::ranges::count(results, results.front()) == std::ssize(results);
}

}  // namespace

std::vector<Incarnation> Dispute::voters() const {
  std::vector<Incarnation> voters;
  voters.reserve(results_.size());
  for (const auto& [worker, results] : results_) voters.push_back(worker);
  return voters;
}

std::optional<Dispute::Finding> Dispute::Judge() const {
  const auto all_have = [&](size_t count) {
    return std::ranges::all_of(results_,
                               [&](const auto& entry) { return entry.second.size() >= count; });
  };
  // First, since a faulty device may be wrong in another way each time.
  if (auto outvoted = FindOutvoted()) return all_have(votes_) ? outvoted : std::nullopt;
  for (const auto& [worker, results] : results_) {
    for (const Hashes& hashes : results) {
      if (hashes != results.front())
        return Finding{
            Finding::Kind::kNotRepeatable, {worker}, {}, FirstDifference(hashes, results.front())};
    }
  }
  if (!all_have(2)) return std::nullopt;
  Finding finding = {Finding::Kind::kUndecided, voters()};
  const Hashes& first = results_.begin()->second.front();
  finding.output = first.size();
  for (const auto& [worker, results] : results_)
    finding.output = std::min(finding.output, FirstDifference(first, results.front()));
  return finding;
}

std::optional<Dispute::Finding> Dispute::FindOutvoted() const {
  for (const auto& [candidate, own] : results_) {
    const Hashes& right = own.front();
    Finding finding = {Finding::Kind::kOutvoted};
    for (const auto& [worker, results] : results_) {
      if (IsSteady(results) && results.front() == right) {
        finding.majority.push_back(worker);
      } else if (std::ranges::count(results, right) == 0) {
        if (finding.workers.empty()) finding.output = FirstDifference(right, results.front());
        finding.workers.push_back(worker);
      }
    }
    if (finding.majority.size() + finding.workers.size() == results_.size() &&
        finding.majority.size() > finding.workers.size() && !finding.workers.empty()) {
      return finding;
    }
  }
  return std::nullopt;
}

}  // namespace pawl
