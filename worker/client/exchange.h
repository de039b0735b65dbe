#ifndef PAWL_WORKER_CLIENT_EXCHANGE_H_
#define PAWL_WORKER_CLIENT_EXCHANGE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/base/buffer.h"
#include "common/base/checked_state.h"
#include "common/model/plan.h"
#include "common/protocol/machine.h"
#include "worker/client/frozen_transfer.h"
#include "worker/client/pulled_sum.h"
#include "worker/client/row_link.h"
#include "worker/client/snapshot_transfer.h"
#include "worker/client/worker_memory.h"

namespace pawl {

// What a task pushes.
struct Outgoing {
  proto::Push header;         // With no generation, parcels or absent chunks.
  Buffer values;              // The whole model's. They are the header's segment, if it has one.
  std::vector<bool> present;  // By tensor.
  std::vector<Message> rows;  // From TaskRows::MakePushes.
};

// A worker's traffic with the shards of one generation. It asks again, over a new connection, for
// whatever a shard leaves unanswered or a reset has lost. It keeps a connection that is only slow.
class Exchange {
 public:
  // Pulls land in `memory`, which outlives this.
  Exchange(Outbox& outbox, const Timing& timing, proto::Generation generation,
           std::shared_ptr<const Plan> plan, std::vector<proto::Endpoint> shards,
           WorkerMemory& memory);

  const proto::Generation& generation() const { return generation_; }
  const Plan& plan() const { return *plan_; }

  // Whether no push goes over TCP.
  bool SharesWithAll() const;

  // Asks for a step's weights, unless they are here or on their way.
  void Prefetch(uint64_t step);
  // The same, and waits for them and for any frozen bytes that differ.
  void Pull(Time now, uint64_t step);
  // Of the same step, because the program has changed a frozen tensor.
  void PullAgain(Time now) { Pull(now, wait_step_); }
  // Sends what TaskRows::Ask has made, in place of any earlier lookup.
  void AskForRows(uint64_t step, bool training, std::vector<Message> lookups);
  // Waits for those answers that have not come yet.
  void AwaitRows(Time now, uint64_t step);
  // By shard, once that is done. They are f32.
  std::vector<Buffer> TakeRows();
  // Tells the shards that these ids will be looked up. Nothing waits for it, and it may be lost.
  void LookAhead(size_t table, std::span<const int64_t> ids);
  // Memory for the rows that the next Push has for a shard.
  Buffer AllocateRows(uint32_t shard, size_t size);
  // Memory for a task's gradient, shared if any shard could read it there.
  WorkerMemory::Slot& TakeSlot(const proto::Task& task);
  // Sends some parcels while the rest are still being computed.
  void Send(const Outgoing& outgoing, std::span<const uint32_t> parcels);
  // Sends the rest, and waits until every shard has all.
  void Push(Time now, Outgoing outgoing, std::span<const uint32_t> parcels);
  void StopWaiting();

  // The rest is for a replica, which pulls for each step the sum that led to it.
  const PulledSum& sum() const { return *sum_; }
  // Its next pull is for the step after this one, and for none that it has asked for before.
  void Rewind(uint64_t step);
  // Waits for the frozen bytes that differ.
  void PullFrozen(Time now);
  // Starts a snapshot on its way up, or with none to give, down. It goes on beside other errands.
  void BeginTransfer(uint64_t id, std::optional<Snapshot> upload);
  // Waits for it, which also makes up for what is lost. The wait is stale if the snapshot is gone.
  void AwaitTransfer(Time now);
  // Empty if none has begun since it was last reset.
  std::optional<SnapshotTransfer>& transfer() { return transfer_; }

  enum class Wait { kPending, kDone, kStale };
  // Of the latest Pull, AwaitRows, Push or transfer.
  Wait wait() const;
  // Why the program's frozen tensors could not be read or written. The wait then stays pending.
  const Status& failure() const { return failure_; }

  void Receive(Time now, const Incoming& incoming);
  void Tick(Time now);

  // A shard with which nothing has moved for too long during this wait, nor since; or that answers
  // probes, but lets nothing else through for longer than is ever allowed.
  std::optional<uint32_t> silent_shard() const;

 private:
  enum class Errand {
    kNone,
    kPull,
    kTransfer,  // Of a snapshot.
    kFrozen,    // A pull of frozen bytes alone.
    kLookup,    // It lasts until the next pull or push, since the program is using the weights.
    kPush,
    kRefusedPush,
  };
  friend bool MayFollow(Errand from, Errand to) {
    using enum Errand;
    if (to == kRefusedPush) return IsOneOf(from, kPush, kRefusedPush);
    return IsOneOf(to, kNone, kPull) || !IsOneOf(from, kPush, kRefusedPush);
  }

  struct ShardLink {
    proto::Endpoint endpoint;
    RowLink rows;
    std::optional<uint64_t> asked_for_step;
    size_t next_to_ask = 0;          // Among its parcels.
    size_t awaited = 0;              // Parcels, acknowledgements or answers.
    std::optional<Message> request;  // Pushed rows or frozen bytes, until it is answered.
    Time heard;                      // An answer, or bytes on the move.
    Time stirred;                    // Any sign of life, such as a step of a handshake.
    bool moved = false;              // On this connection, since the last answer.
    int fruitless = 0;               // Connections that moved bytes, since the last answer.
    // How long nothing may move before the connection is thrown away.
    Duration patience;
    bool silent = false;
    bool wants_window = false;
    std::optional<WorkerMemory::Window> window;
    uint64_t window_step = 0;
    bool reads_segments = false;
  };

  bool IsStale() const;
  void BeginWait(Time now, Errand errand, uint64_t step);
  void ForgetAwaited();
  void AwaitParcels();
  void Settle(Time now, uint32_t parcel);
  void Request(uint32_t shard, Message message);
  void SendRequest(uint32_t shard);
  void SettleRequest(Time now, uint32_t shard);
  void NoteAnswer(Time now, ShardLink& link);
  void NoteProgress(Time now, ShardLink& link);
  void SendLookup(uint32_t shard);
  void OnRows(Time now, uint32_t shard, const Message& message);
  void BeginFrozen(FrozenTransfer::Direction direction);
  void RequestFrozen(uint32_t shard);
  void OnFrozen(Time now, uint32_t shard, const Message& message);
  void RequestPieces(uint32_t shard);
  void OnPiece(Time now, uint32_t shard, const Message& message);
  void OnSum(Time now, uint32_t shard, const Message& message);
  void SendPull(uint32_t shard, uint64_t step);
  void AskForMore(uint32_t shard, size_t parcels);
  void OnWeights(Time now, const proto::Weights& weights, const Buffer& payload);
  void OnSegment(Time now, uint32_t shard, const proto::Weights& weights);
  bool Holds(uint32_t parcel, uint64_t step) const;
  void Hold(Time now, uint32_t parcel, uint64_t step);
  void OnAck(Time now, uint32_t shard, const proto::PushAck& ack);
  void SendAwaited(uint32_t shard);
  // The parcels are one shard's, and ascending.
  void SendToShard(const Outgoing& outgoing, std::span<const uint32_t> parcels);
  void NoteFallback(const Status& cause);
  void OnLinkNews(Time now, uint32_t shard, Incoming::Kind news);
  // Replaces the connection, and asks again for all that the old one owed.
  void Redial(Time now, uint32_t shard);
  void Dial(uint32_t shard);

  Outbox& outbox_;
  const Timing& timing_;
  const proto::Generation generation_;
  const std::shared_ptr<const Plan> plan_;
  WorkerMemory& memory_;
  FrozenTransfer frozen_;
  std::optional<PulledSum> sum_;
  uint64_t lost_sum_ = 0;  // The latest that a shard has said that it no longer has.
  std::optional<SnapshotTransfer> transfer_;
  uint64_t transfers_ = 0;
  Status failure_;
  BufferPool packed_;
  bool shares_gradients_ = true;
  bool told_fallback_ = false;
  std::vector<bool> constant_;  // By parcel. Frozen weights are pulled once.
  std::vector<ShardLink> shards_;
  std::vector<std::optional<uint64_t>> held_steps_;  // By parcel.
  uint64_t newest_step_ = 0;                         // That any shard is known to have reached.

  CheckedState<Errand> errand_;
  uint64_t wait_step_ = 0;
  Time wait_began_;
  Duration crawl_{};           // From then until bytes last moved, with any shard.
  std::vector<bool> awaited_;  // By parcel.
  size_t awaited_count_ = 0;
  std::optional<Outgoing> push_;
  // Of parcels that were sent ahead, by shard. They came during a lookup, before the push's wait.
  std::vector<std::pair<uint32_t, proto::PushAck>> early_acks_;
  uint64_t lookups_ = 0;
};

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_EXCHANGE_H_
