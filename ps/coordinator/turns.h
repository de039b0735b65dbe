#ifndef PAWL_PS_COORDINATOR_TURNS_H_
#define PAWL_PS_COORDINATOR_TURNS_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <set>

#include "common/plan.h"
#include "proto/checkpoint.pb.h"
#include "ps/coordinator/task_board.h"

namespace pawl {

// The batches of an async run. Workers compute different batches at once, and then take turns: the
// one whose turn it is pushes its gradient as the only slice of a step. So the shards, and the
// commit, are those of sync mode, and a result that is too stale never travels.
class Turns {
 public:
  // `board`, `plan` and `timing` outlive it.
  Turns(TaskBoard& board, const Plan& plan, const Timing& timing,
        const proto::BatchPosition& position);

  proto::BatchPosition position() const;

  // Offers batches for this step, and takes back those that have grown too stale for it.
  void Open(uint64_t step);

  // The worker waits for its turn.
  void OnComputed(Incarnation worker);
  // Its turn will be a step that changes nothing.
  void Skip(uint64_t batch);

  // Begins a turn, if there is none and one is wanted. Returns whether it is one to skip.
  bool Grant(Time now, uint64_t step, uint32_t attempt);
  // Takes the answer that a task is done. Returns whether that was its turn's push.
  bool OnDone(const proto::Task& task);
  // Whether the turn's worker has gone, or keeps others waiting for too long.
  bool IsBroken(Time now) const;
  // Ends the turn. Its batch is computed again, or is finished.
  void Cancel();
  void OnCommit(Time now);

  bool delivered() const { return turn_ && turn_->delivered; }
  uint64_t batch() const { return turn_->batch; }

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

#endif  // PAWL_PS_COORDINATOR_TURNS_H_
