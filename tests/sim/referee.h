#ifndef PAWL_TESTS_SIM_REFEREE_H_
#define PAWL_TESTS_SIM_REFEREE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/protocol/machine.h"
#include "ps/shard/shard.h"
#include "tests/sim/oracle.h"
#include "tests/sim/scenario.h"
#include "tests/sim/scheduler.h"
#include "tests/support/fake_store.h"

namespace pawl::sim {

// How often each interesting thing happened, to prove that the simulation gets there.
using Tally = std::map<std::string, uint64_t>;

// Watches a run, and keeps the first broken rule.
class Referee {
 public:
  Referee(const Scenario& scenario, const Scheduler& scheduler, Tally& tally, bool verbose);

  const std::string& violation() const { return violation_; }
  void Expect(bool holds, std::string_view rule);
  void Count(const std::string& what);
  void Trace(std::string_view who, std::string_view line) const;

  void OnLog(std::string_view who, const Outbox::LogEntry& entry);
  void OnMessage(const proto::Envelope& header);
  void OnFinale() { had_finale_ = true; }
  void OnHeard(const std::vector<proto::Event>& events);
  void OnCoordinatorStarted(Incarnation coordinator);
  void OnShardKilled(const std::string& name) { joined_shards_.erase(name); }
  bool AllShardsHaveJoined() const;
  // The whole model, as a worker is about to use it.
  void CheckWeights(uint64_t step, std::span<const float> weights);
  // The same at the run's end.
  void CheckFinalWeights(std::span<const float> weights);
  // After that, for the same worker.
  void CheckFrozen(const FrozenBytes& frozen);
  // Whether a shard of the generation has committed that step.
  bool IsPast(const proto::Generation& generation, uint64_t step);
  // After each input to a shard. `pushed` is the generation of the input, if that was a push.
  void CheckShard(Incarnation id, Shard& shard, const Layout& layout, uint32_t index,
                  const proto::Generation* pushed);
  // After each disk job.
  void CheckStore(MemoryStore& store);
  void CheckResult(const std::string& digest, Storage storage);

  // From now on only the final digest must be right, and only unless the run has warned of the
  // liar.
  void OnLie() { lied_ = true; }
  // A worker that has left cannot be told from a dead one if a link has lost its goodbye.
  void OnGoodbye(const std::string& worker) { unheard_goodbyes_.insert(worker); }
  // From now on a checkpoint may be found damaged, and the run may resume from the one before.
  void AllowDamage() { damage_allowed_ = true; }
  // A run may fail for a reason that it names, but only until the faults are well behind it.
  void AllowFailuresUntil(Time time) { failures_until_ = time; }

 private:
  using GenerationRank = std::pair<size_t, uint64_t>;
  struct ShardView {
    GenerationRank generation;
    std::optional<uint64_t> step;
    std::vector<uint32_t> unchecked;  // Parcels.
  };

  bool IsBad(std::string_view worker) const {
    return scenario_.bad_worker && scenario_.bad_worker->name == worker;
  }
  void CheckEnd(Storage storage);
  void OnEvent(const proto::Event& event);
  GenerationRank Rank(const proto::Generation& generation) const;

  const Scenario& scenario_;
  const Scheduler& scheduler_;
  Tally& tally_;
  const bool verbose_;
  std::string violation_;

  // The first weights that a worker pulls tell which of the two initial sets the run took.
  std::optional<Oracle> oracle_;
  GenerationRank first_to_train_;  // The newest when a worker first used the weights.
  std::vector<Incarnation> coordinators_;
  std::map<Incarnation, ShardView> shards_;
  std::map<GenerationRank, uint64_t> furthest_step_;
  std::optional<uint64_t> next_step_event_;
  std::optional<uint64_t> saved_step_;
  uint64_t highest_step_event_ = 0;
  std::set<std::string> joined_shards_;
  bool damage_allowed_ = false;
  std::set<std::string> unheard_goodbyes_;
  std::vector<std::string> emitted_;
  std::vector<std::string> heard_;
  bool had_finale_ = false;
  bool may_lack_best_ = false;
  bool link_broke_ = false;
  bool lied_ = false;
  bool warned_of_liar_ = false;
  bool liar_convicted_ = false;  // Before any warning.
  Time failures_until_;
};

}  // namespace pawl::sim

#endif  // PAWL_TESTS_SIM_REFEREE_H_
