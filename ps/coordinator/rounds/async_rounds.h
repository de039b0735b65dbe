#ifndef PAWL_PS_COORDINATOR_ROUNDS_ASYNC_ROUNDS_H_
#define PAWL_PS_COORDINATOR_ROUNDS_ASYNC_ROUNDS_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <set>

#include "common/model/plan.h"
#include "ps/coordinator/rounds/rounds.h"

namespace pawl {

// The batches of an async run. Workers compute different batches at once, and then take turns: the
// one whose turn it is pushes its gradient as the only slice of a step. So the shards, and the
// commit, are those of sync mode, and a result that is too stale never travels.
class AsyncRounds final : public Rounds {
 public:
  // `board`, `plan` and `timing` outlive it.
  AsyncRounds(TaskBoard& board, const Plan& plan, const Timing& timing,
              const proto::BatchPosition& position);

  // Offers batches for this step, and takes back those that have grown too stale for it.
  uint32_t Open(uint64_t step, uint32_t attempt) override;
  // Ends a turn that has broken down, or begins one.
  Next Advance(Time now, uint64_t step, uint32_t attempt) override;
  void OnComputed(Incarnation worker) override;
  bool OnDone(const proto::Task& task) override;
  Next Retry(uint64_t /*batch*/) override { return Next::kGoOn; }
  // The batch's turn will be a step that changes nothing.
  Next GiveUp(uint64_t batch) override;
  // Ends the turn. Its batch is computed again.
  void OnVoid() override;
  void OnCommit(Time now) override;

  bool delivered() const override { return turn_ && turn_->delivered; }
  uint64_t batch() const override { return turn_->batch; }
  size_t workers() const override { return board_.workers(); }
  bool WorkersCheck(uint32_t /*attempt*/) const override { return true; }
  bool IsUnfinished(uint64_t batch) const override { return unfinished_.contains(batch); }
  proto::BatchPosition position() const override;

 private:
  struct Claim {
    Incarnation worker = 0;
    uint64_t task = 0;
  };
  struct Turn {
    Claim claim;
    uint64_t batch = 0;
    Time began;
    bool delivered = false;
  };

  // Whether the turn's worker has gone, or keeps others waiting for too long.
  bool IsBroken(Time now) const;
  const Assignment* Current(Claim claim) const;

  TaskBoard& board_;
  const Plan& plan_;
  const Timing& timing_;
  uint64_t next_batch_;
  std::set<uint64_t> unfinished_;  // Below the next.
  std::set<uint64_t> to_skip_;
  std::deque<Claim> waiting_;
  std::optional<Turn> turn_;
  std::optional<Duration> patience_;  // For a turn.
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_ROUNDS_ASYNC_ROUNDS_H_
