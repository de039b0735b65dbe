#ifndef PAWL_TESTS_SIM_CLUSTER_H_
#define PAWL_TESTS_SIM_CLUSTER_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "common/protocol/heartbeater.h"
#include "ps/checkpoint/remote/store_router.h"
#include "ps/coordinator/coordinator.h"
#include "ps/shard/shard.h"
#include "tests/sim/world.h"
#include "worker/client/session.h"

namespace pawl::sim {

// The real coordinator, shard and client classes as simulated processes, which it restarts
// whenever they end before the run has.
class Cluster {
 public:
  struct ShardProcess {
    Process* process = nullptr;
    Node* node = nullptr;
    Shard* shard = nullptr;
  };

  struct WorkerProcess {
    // What it does with its next task.
    enum class Flaw { kNone, kSlow, kStuck, kNaN, kError, kLeave };

    std::span<const float> weights() const {
      return replica ? std::span<const float>(replica->weights) : memory->weights();
    }

    Process* process = nullptr;
    Node* node = nullptr;
    Session* session = nullptr;
    std::unique_ptr<WorkerMemory> memory;
    std::optional<Replica> replica;
    FrozenBytes frozen;
    Flaw flaw = Flaw::kNone;
    const Task* task = nullptr;            // Until its rows are here.
    std::vector<std::vector<float>> rows;  // By table. The last may be on their way.
    std::optional<uint64_t> next_seed;     // Of the slice whose rows it asks for after its push.
  };

  Cluster(const Scenario& scenario, Scheduler& scheduler, World& world, Referee& referee);

  // The latest process in each place, which may be dead. The twins come after all shards.
  const std::vector<ShardProcess*>& shards() const { return shards_; }
  const std::vector<WorkerProcess*>& workers() const { return workers_; }
  std::vector<Process*> LiveProcesses() const;

  uint32_t shard_count() const { return job_.cluster().shards(); }
  void AddWorker();
  // Kills everything, and starts again with another number of shards.
  void Restart(uint32_t shards);
  // The run's final digest, once it is marked as finished.
  std::optional<std::string> FinishedDigest();
  // The disk and the store, with no faults of the store's.
  Storage storage() { return router_.storage(); }

 private:
  // One process's way to the store.
  struct StoreClient {
    StoreClient(World& world, const proto::Job& job, const std::string& name,
                std::optional<Incarnation> owner);

    const std::unique_ptr<Store> store;
    const std::shared_ptr<OwnedStore> owned;
    StoreRouter router;
  };

  Storage StorageOf(const Process& process, std::optional<Incarnation> owner = {});
  void StartShard(uint32_t seat);
  void StartCoordinator(Process& process);
  void StartWorker(size_t index);
  void AddHeartbeats(Process& process, Incarnation incarnation, std::shared_ptr<Pulse> pulse);
  void RestartLater(Process& process, std::function<void()> start);
  void DeclareFrozen(WorkerProcess& worker, int variant);
  // As a script may, between tasks.
  void ChangeFrozen(WorkerProcess& worker);
  void AfterWorkerInput(WorkerProcess& worker);
  void Prefetch(WorkerProcess& worker, uint64_t seed);
  // Returns whether all the rows are here.
  bool LookUpRows(WorkerProcess& worker);
  // The worker hears nothing for that long, and then does `work`.
  void Occupy(WorkerProcess& worker, Duration time, std::function<void()> work);
  void DoDuty(WorkerProcess& worker, const Duty& duty);
  // Returns false, having pushed, if the task's stream has ended.
  // With data.follow: the files, and a training task's samples as numbered through them all.
  static uint64_t BatchesInFile(uint64_t number) { return (number + 2) % 5; }
  proto::DataFile NextFile(std::span<const proto::DataFile> trained);
  std::vector<int64_t> SamplesOf(const WorkerProcess& worker, const Task& task) const;
  bool ReadStream(WorkerProcess& worker, const Task& task);
  void Compute(WorkerProcess& worker, const Task& task);
  void Exit(Process& process);
  void KillDismissed(const Outbox& outbox);
  Location Locate();
  std::string SharingGroup(const Process& process) const;

  const Scenario& scenario_;
  Scheduler& scheduler_;
  World& world_;
  Referee& referee_;
  proto::Job job_;
  StoreRouter router_;
  std::deque<StoreClient> store_clients_;
  const Layout tensors_;
  const Batching batching_;
  // Replacements listen where their predecessors did, or each somewhere new.
  const bool fixed_addresses_;
  bool bad_worker_began_ = false;
  uint64_t restarts_ = 0;  // Of the whole job.
  std::optional<proto::Endpoint> published_;
  Coordinator* coordinator_ = nullptr;
  std::deque<ShardProcess> all_shards_;
  std::deque<WorkerProcess> all_workers_;
  std::vector<ShardProcess*> shards_;
  std::vector<WorkerProcess*> workers_;
};

}  // namespace pawl::sim

#endif  // PAWL_TESTS_SIM_CLUSTER_H_
