#ifndef PAWL_PS_SHARD_SHARD_H_
#define PAWL_PS_SHARD_SHARD_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "common/protocol/control_link.h"
#include "common/protocol/machine.h"
#include "common/protocol/rejections.h"
#include "ps/shard/fed_sum.h"
#include "ps/shard/feed.h"
#include "ps/shard/feed_link.h"
#include "ps/shard/held_snapshot.h"
#include "ps/shard/parameters.h"
#include "ps/shard/shard_saver.h"
#include "ps/shard/sum_ring.h"
#include "ps/shard/worker_segments.h"

namespace pawl {

// The protocol half of a shard: it obeys the coordinator, and serves the workers' pulls, lookups
// and pushes; or, as a twin, follows the one that does. What concerns twins and a change of
// generation without a load is in shard_failover.cc.
class Shard final : public Machine {
 public:
  // `hello` has the shard's index and endpoint. It shares memory with the workers of
  // `sharing_group`, and does its arithmetic on up to `threads`.
  Shard(const proto::Job& job, Incarnation incarnation, proto::Hello hello, Storage storage,
        std::string sharing_group = {}, size_t threads = 1);
  ~Shard() override;

  bool searching() const { return link_.searching(now()); }
  void OnLocation(Location location) { link_.OnLocation(now(), std::move(location)); }

  // Asks the coordinator to save and stop the run. The shard serves until it is released.
  void RequestStop(int signal);

  // Set once the process should exit.
  const std::optional<proto::Ending>& ending() const { return ending_; }
  // Null unless a generation's state is loaded.
  const Parameters* parameters() const { return parameters_ ? &*parameters_ : nullptr; }
  const proto::Generation& generation() const { return generation_; }
  bool is_twin() const { return feed_link_.has_value(); }

 private:
  void OnIncoming(Incoming incoming) override;
  void OnTick() override;
  void Advance() override;

  void OnOrder(const proto::Order& order);
  // With `hold`, it keeps its state if a later generation could go on from that.
  void LeaveGeneration(bool hold);
  void DropState();
  void Load(const proto::Setup& setup);
  // `first_failure`: when an earlier try found the store down.
  void TryLoading(const proto::Setup& setup, std::optional<Time> first_failure);
  void Install(ShardStart start);
  void Obey(const proto::ShardOrder& order);
  // Returns false, and does nothing, unless the commit is for the attempt that is ready.
  bool Commit(const proto::Commit& commit);
  bool Serves(const proto::Generation& generation) const;
  void OnPull(Peer worker, const proto::Pull& pull);
  void OnLookup(Peer worker, Message message);
  void SendRows(Peer worker, const proto::Lookup& lookup, std::span<const int64_t> ids,
                size_t values);
  void FetchAhead(const proto::Lookup& lookup, std::span<const int64_t> ids);
  // Fails the generation, and returns false, if the disk with the cold rows has failed.
  bool CheckTables();
  void OnFrozen(Peer worker, const proto::FrozenRequest& request, const Buffer& payload);
  void OnSnapshot(Peer worker, Message message);
  // Whether the weights or rows of that step are no longer to be had.
  bool IsPast(uint64_t step) const;
  void OnPush(Peer worker, const proto::Push& push, Buffer payload);
  void HoldPush(Peer worker, const proto::Push& push, Buffer payload);
  // Returns false if the weights must go over TCP.
  bool ShareWeights(Peer worker, const proto::Pull& pull);
  void SendWeights(Peer worker, uint64_t step, proto::Weights weights, Buffer payload = {});
  proto::PushAck& SendAck(Peer worker, const proto::Push& push);
  void NoteFallback(const Status& cause);
  proto::Stale& SendStale(Peer worker);
  void SendReport();
  proto::ShardReport::State State() const;
  void Reject(std::string_view what);

  void Hold();
  void GoOnFromHolding(const proto::Setup& setup);
  // Commits if the standpoint is a step ahead. Returns whether the parameters are then at its step.
  bool Reach(const proto::Standpoint& standpoint);
  void NoteStandpoint(const proto::Standpoint& standpoint);
  void ChooseTwin(Incarnation twin);
  void OnFeedRequest(Peer twin, const proto::FeedRequest& request);
  void BeginFollowing(const proto::Setup& setup);
  // Returns whether the piece fits.
  bool TakePiece(Message piece);
  void DescribeForFailover(proto::ShardReport& report) const;

  const Incarnation incarnation_;
  const uint32_t index_;
  const uint32_t replica_;
  const Storage storage_;
  const Path checkpoints_;
  const proto::Job own_job_;
  const std::string sharing_group_;
  ThreadTeam team_;
  ControlLink link_;
  ShardSaver saver_;
  Rejections rejections_;

  proto::Generation generation_;  // Empty between generations.
  std::shared_ptr<const Plan> plan_;
  std::shared_ptr<TransferProgress> loading_;
  Status load_failure_;
  std::optional<Parameters> parameters_;
  // With replicas, while there are parameters.
  std::optional<SumRing> sums_;
  std::optional<HeldSnapshot> snapshot_;
  std::vector<uint64_t> revoked_tasks_;
  std::map<Peer, proto::Pull> early_pulls_;
  std::map<Peer, Message> early_lookups_;
  // Of each worker's latest task. One that pulls nothing from this shard can overtake the commit.
  std::map<Peer, std::vector<Message>> early_pushes_;
  WorkerSegments segments_;

  std::optional<proto::Standpoint> standpoint_;  // Of the parameters, if the run can fail over.
  std::optional<proto::Holding> holding_;        // Between generations, without the standpoint.
  // In the one that serves.
  Incarnation twin_ = 0;
  std::optional<std::pair<Peer, proto::FeedRequest>> early_request_;  // It overtook the order.
  std::optional<Feed> feed_;
  // In the twin.
  std::optional<FeedLink> feed_link_;
  std::optional<CopySink> copy_;
  FedSum fed_sum_;

  size_t fetches_ = 0;    // Of cold rows, under way.
  bool changed_ = false;  // Since the last report.
  bool told_memory_ = false;
  bool told_fallback_ = false;
  int stop_signal_ = 0;
  std::optional<proto::Ending> ending_;
};

}  // namespace pawl

#endif  // PAWL_PS_SHARD_SHARD_H_
