#include "ps/coordinator/replicas/snapshot_round.h"

#include <algorithm>

namespace pawl {

void SnapshotRound::Add(Time now, Incarnation worker, Hashes hashes) {
  if (!copies_.contains(worker)) copies_[worker] = std::move(hashes);
  if (!first_copy_) first_copy_ = now;
}

void SnapshotRound::Decide(const std::vector<Incarnation>& by_seniority) {
  std::map<Hashes, size_t> votes;
  for (const auto& [worker, hashes] : copies_) ++votes[hashes];
  for (const Incarnation worker : by_seniority) {
    const auto copy = copies_.find(worker);
    if (copy != copies_.end() && (!winner_ || votes[copy->second] > votes[*winner_]))
      winner_ = copy->second;
  }
}

size_t SnapshotRound::FirstDifference(Incarnation worker) const {
  return std::ranges::mismatch(*winner_, copies_.at(worker)).in1 - winner_->begin();
}

std::vector<Incarnation> SnapshotRound::Those(bool agreeing) const {
  std::vector<Incarnation> workers;
  for (const auto& [worker, hashes] : copies_) {
    if ((hashes == *winner_) == agreeing) workers.push_back(worker);
  }
  return workers;
}

}  // namespace pawl
