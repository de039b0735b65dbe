#ifndef PAWL_PS_COORDINATOR_REPLICAS_SNAPSHOT_ROUND_H_
#define PAWL_PS_COORDINATOR_REPLICAS_SNAPSHOT_ROUND_H_

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "common/model/moment.h"
#include "common/protocol/machine.h"

namespace pawl {

// The vote on one snapshot. Every replica copies itself at the same moment and reports hashes, and
// one whose copy is that of the most gives it to the shards.
class SnapshotRound {
 public:
  using Hashes = std::vector<uint64_t>;

  SnapshotRound(Time now, uint64_t id, Moment moment, size_t replicas)
      : id_(id), moment_(moment), began_(now), alone_(replicas == 1) {}

  uint64_t id() const { return id_; }
  Moment moment() const { return moment_; }
  Time began() const { return began_; }
  bool alone() const { return alone_; }
  // Whether the run stands until it has ended. One that is only for a joining worker is not.
  bool urgent() const { return urgent_; }
  // Returns whether that is news.
  bool MakeUrgent() { return !std::exchange(urgent_, true); }

  void Add(Time now, Incarnation worker, Hashes hashes);
  void Remove(Incarnation worker) { copies_.erase(worker); }
  bool HasCopy(Incarnation worker) const { return copies_.contains(worker); }
  std::optional<Time> first_copy() const { return first_copy_; }

  // Settles which copy is right. Between equally many, it is that of the first in `by_seniority`.
  void Decide(const std::vector<Incarnation>& by_seniority);
  bool decided() const { return winner_.has_value(); }
  // These are for after that. A copy that comes late is judged too.
  std::vector<Incarnation> Agreeing() const { return Those(true); }
  std::vector<Incarnation> Differing() const { return Those(false); }
  // The index of the first hash in which that worker differs.
  size_t FirstDifference(Incarnation worker) const;

 private:
  std::vector<Incarnation> Those(bool agreeing) const;

  const uint64_t id_;
  const Moment moment_;
  const Time began_;
  const bool alone_;
  bool urgent_ = false;
  std::map<Incarnation, Hashes> copies_;
  std::optional<Time> first_copy_;
  std::optional<Hashes> winner_;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_REPLICAS_SNAPSHOT_ROUND_H_
