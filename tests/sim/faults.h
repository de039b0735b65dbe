#ifndef PAWL_TESTS_SIM_FAULTS_H_
#define PAWL_TESTS_SIM_FAULTS_H_

#include <string>
#include <vector>

#include "tests/sim/cluster.h"

namespace pawl::sim {

// Injects a scenario's faults at random moments. Each heals by itself.
class Faults {
 public:
  Faults(const Scenario& scenario, Scheduler& scheduler, World& world, Cluster& cluster,
         Referee& referee);

  // When the last fault is over.
  Time healed() const { return healed_; }

 private:
  enum class LinkTrouble { kResets, kOutage, kCongestion };

  void InjectHarmless();
  void InjectAny();
  // Waits until the run has got over the last one, and then goes on to the next.
  void LoseOneShard(Time until);
  void KillShard(Process& shard);
  void DisturbNetwork();
  // Puts one host behind a long link for a while, and troubles that link.
  void TroubleLink(LinkTrouble trouble);
  void Cut(bool both_ways);
  void Pause(const std::vector<Process*>& processes);
  void GiveFlaw(Cluster::WorkerProcess::Flaw flaw);
  void Signal();
  void PowerCut();
  void DisturbStore();
  void DisturbDisk(bool full);
  void DamageNewestCheckpoint();
  Process& AnyProcess();
  Process& AnyShard();
  Duration AWhile() { return scheduler_.Seconds(0.05, kLongestSeconds); }

  static constexpr double kLongestSeconds = 3;

  const Scenario& scenario_;
  Scheduler& scheduler_;
  World& world_;
  Cluster& cluster_;
  Referee& referee_;
  Time healed_;
  Process nobody_;
  bool damaged_ = false;
};

}  // namespace pawl::sim

#endif  // PAWL_TESTS_SIM_FAULTS_H_
