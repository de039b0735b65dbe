#ifndef PAWL_WORKER_CLIENT_EXCHANGE_H_
#define PAWL_WORKER_CLIENT_EXCHANGE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/buffer.h"
#include "common/plan.h"
#include "common/protocol/machine.h"

namespace pawl {

// A worker's traffic with the shards of one generation. It asks again, over a new connection, for
// whatever a shard leaves unanswered.
class Exchange {
 public:
  // Pulls land in `weights`, which holds the whole model.
  Exchange(Outbox& outbox, const Timing& timing, proto::Generation generation,
           std::shared_ptr<const Plan> plan, std::vector<proto::Endpoint> shards,
           std::span<float> weights);

  const proto::Generation& generation() const { return generation_; }
  const Plan& plan() const { return *plan_; }

  // Asks for a step's weights, unless they are here or on their way.
  void Prefetch(uint64_t step);
  // The same, and waits for them.
  void Pull(Time now, uint64_t step);
  // Sends `values`, the whole model's, and waits until every shard has them. `header` says what
  // they are, and `present` which tensors count.
  void Push(Time now, proto::Push header, Buffer values, std::vector<bool> present);
  void StopWaiting();

  enum class Wait { kPending, kDone, kStale };
  // Of the latest Pull or Push.
  Wait wait() const;

  void Receive(Time now, const Incoming& incoming);
  void Tick(Time now);

  // A shard that has been dialled again during this wait, and has not answered since; or
  // that answers, but takes longer for one parcel than is ever allowed.
  std::optional<uint32_t> silent_shard() const;

 private:
  struct ShardLink {
    proto::Endpoint endpoint;
    std::optional<uint64_t> asked_for_step;
    size_t next_to_ask = 0;  // Among its parcels.
    size_t awaited = 0;      // Parcels or acknowledgements.
    Time heard;
    // How long a parcel may take before the connection is thrown away.
    Duration patience;
    bool silent = false;
  };

  void BeginWait(Time now, uint64_t step);
  void Settle(Time now, uint32_t parcel);
  void SendPull(uint32_t shard, uint64_t step);
  void AskForMore(uint32_t shard, size_t parcels);
  void SendParcel(uint32_t parcel);
  void Dial(uint32_t shard);

  Outbox& outbox_;
  const Timing& timing_;
  const proto::Generation generation_;
  const std::shared_ptr<const Plan> plan_;
  const std::span<float> weights_;
  std::vector<ShardLink> shards_;
  std::vector<std::optional<uint64_t>> held_steps_;  // By parcel.
  uint64_t newest_step_ = 0;                         // That any shard is known to have reached.

  uint64_t wait_step_ = 0;
  std::vector<bool> awaited_;  // By parcel.
  size_t awaited_count_ = 0;
  bool refused_ = false;
  std::optional<proto::Push> push_;
  Buffer push_values_;
  std::vector<bool> push_present_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_EXCHANGE_H_
