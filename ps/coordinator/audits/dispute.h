#ifndef PAWL_PS_COORDINATOR_AUDITS_DISPUTE_H_
#define PAWL_PS_COORDINATOR_AUDITS_DISPUTE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "common/protocol/message.h"

namespace pawl {

// As TaskResult has them.
using Hashes = std::vector<uint64_t>;

// Two results of one task differ. The voters compute it again, round by round, until it is clear
// whether a worker or the job is the cause.
class Dispute {
 public:
  struct Finding {
    enum class Kind {
      kOutvoted,       // `workers` were wrong each time, and more of the others agreed each time.
      kNotRepeatable,  // `workers` has one that disagrees with itself.
      kUndecided,      // `workers` differ, and each is true to itself.
    };

    Kind kind = Kind::kUndecided;
    std::vector<Incarnation> workers;
    std::vector<Incarnation> majority;  // With kOutvoted.
    size_t output = 0;                  // The first that differs.
  };

  // A majority must hold for `votes` results of each voter, so that it is not luck.
  explicit Dispute(size_t votes) : votes_(votes) {}

  void AddVoter(Incarnation worker) { results_[worker]; }
  void RemoveVoter(Incarnation worker) { results_.erase(worker); }
  void Add(Incarnation worker, Hashes hashes) { results_[worker].push_back(std::move(hashes)); }
  std::vector<Incarnation> voters() const;
  // Once every voter has a result. Nothing if it takes another round.
  std::optional<Finding> Judge() const;

 private:
  std::optional<Finding> FindOutvoted() const;

  size_t votes_;
  std::map<Incarnation, std::vector<Hashes>> results_;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_AUDITS_DISPUTE_H_
