#ifndef PAWL_WORKER_CLIENT_FOLLOWER_H_
#define PAWL_WORKER_CLIENT_FOLLOWER_H_

#include <cstdint>
#include <map>
#include <optional>

#include "common/base/checked_state.h"
#include "common/model/moment.h"
#include "worker/client/duty.h"
#include "worker/client/exchange.h"

namespace pawl {

// What a worker knows of its program's replica between two generations.
struct KeptReplica {
  proto::Generation generation;
  Moment moment;
  bool stop = false;
  std::map<uint64_t, proto::Standpoint> standpoints;  // By step, from the replica's on.
};

// Keeps the program's replica with the run, for one generation. From the coordinator's latest order
// it works out the program's next duty, and fetches what that needs. The program thus meets each
// evaluation and each sum exactly once, and in order.
class Follower {
 public:
  // What the references name outlives it. It takes `kept` or drops it at its first restore, and
  // leaves its own there when it goes.
  Follower(Exchange& exchange, WorkerMemory& memory, std::optional<KeptReplica>& kept)
      : exchange_(exchange), memory_(memory), kept_(kept) {}
  Follower(const Follower&) = delete;
  ~Follower();

  void OnOrder(const proto::ReplicaOrder& order);
  // Only while no task is using the exchange or the replica. Returns whether the report has
  // changed. `wanted`: a task or the run's end is waiting for the replica.
  bool Advance(Time now, bool wanted);

  // Null unless one is due. It stays the same until it is ended.
  const Duty* duty() const { return duty_ ? &*duty_ : nullptr; }
  Status EndDuty(Duty::Outcome outcome);

  // Whether it is waiting for the shards.
  bool waiting() const { return !IsOneOf(stage_, Stage::kEmpty, Stage::kIdle, Stage::kOnDuty); }
  // Whether the replica is of no use until it has been restored.
  bool empty() const { return stage_ == Stage::kEmpty; }
  // Whether the replica is where the run is, with nothing left to do.
  bool settled() const { return stage_ == Stage::kIdle && moment_ == Moment::Of(order_.moment()); }
  // Whether it has passed the moment at which this task could be done, or is bound to.
  bool HasOutrun(const proto::Task& task) const;

  void Describe(proto::ReplicaReport& report) const { report = report_; }

 private:
  enum class Stage { kEmpty, kDownloading, kFetchingFrozen, kOnDuty, kIdle, kPulling, kUploading };
  friend bool MayFollow(Stage from, Stage to);

  void BeginRestore(Time now);
  void GoOnWith(KeptReplica kept);
  // Starts, ends or drops the upload, which goes on beside the other work.
  void AdvanceUpload();
  // Whether the upload is what it should wait for.
  bool PrefersUpload(bool wanted) const;
  void BeginNext(Time now, bool wanted);
  void EndWait(Time now);
  Duty& BeginDuty(Duty::Kind kind);
  // Null if the order no longer has it.
  const proto::StepRecord* Record() const;

  Exchange& exchange_;
  WorkerMemory& memory_;
  std::optional<KeptReplica>& kept_;
  std::map<uint64_t, proto::Standpoint> standpoints_;
  proto::ReplicaOrder order_;
  CheckedState<Stage> stage_;
  proto::ReplicaOrder::Restore restore_;  // The latest that it has begun.
  Moment moment_;
  std::optional<Duty> duty_;
  proto::StepRecord record_;  // Of the sum that is being pulled.
  Snapshot snapshot_;         // One that has come down, or one that may have to go up.
  uint64_t taking_ = 0;       // The id of the latest Take that it has begun,
  uint64_t uploading_ = 0;    // and of the latest upload.
  proto::ReplicaReport report_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_FOLLOWER_H_
