#ifndef PAWL_PS_SHARD_FEED_H_
#define PAWL_PS_SHARD_FEED_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <utility>

#include "common/protocol/machine.h"
#include "ps/shard/parameters.h"
#include "ps/shard/state_copy.h"

namespace pawl {

// The most pieces that are sent and not acknowledged.
inline constexpr uint64_t kFeedWindow = 64;

// What a shard sends to its twin in one generation: a copy of its state if that is asked for, and
// then each sum and commit. It keeps a piece until the twin has it.
//
// The twin gets the finished sum, and not the workers' pushes. That costs a hop before the commit,
// and in return the workers send nothing twice and need not know that there is a twin.
class Feed {
 public:
  // What the references name outlives it. `standpoint` is that of the parameters.
  Feed(Outbox& outbox, Peer twin, const proto::FeedRequest& first, const Plan& plan,
       Parameters& parameters, const proto::Standpoint& standpoint);

  void OnRequest(const proto::FeedRequest& request);
  // Whenever it has changed.
  void Add(const proto::Standpoint& standpoint);
  // After every input: adds the sums that have become complete, and sends what it may.
  void Advance();
  void Describe(proto::ShardReport& report) const;

 private:
  // How much of an attempt has been added.
  struct Added {
    std::pair<uint64_t, uint32_t> attempt;  // With its step.
    size_t parcels = 0;
    bool all = false;
  };

  void AddSums();
  proto::FeedPiece& AddPiece(Buffer payload = {});
  proto::FeedPiece::Sum& AddSum(Buffer payload = {});
  std::optional<Message> NextPiece();
  void Send(const Message& piece);

  Outbox& outbox_;
  const Peer twin_;
  const proto::Generation generation_;
  Parameters& parameters_;
  const uint64_t most_waiting_bytes_;

  std::optional<CopySource> copy_;
  Added added_;
  std::deque<Message> waiting_;  // Behind the copy, or for room in the window.
  uint64_t waiting_bytes_ = 0;
  std::deque<Message> sent_;
  uint64_t acknowledged_ = 0;  // The number of the first of those.
};

}  // namespace pawl

#endif  // PAWL_PS_SHARD_FEED_H_
