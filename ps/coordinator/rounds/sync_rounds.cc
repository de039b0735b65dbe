#include "ps/coordinator/rounds/sync_rounds.h"

namespace pawl {

uint32_t SyncRounds::Open(uint64_t step, uint32_t attempt) {
  step_ = step;
  proto::Task round;
  round.set_kind(proto::Task::TRAIN);
  round.set_step(step);
  round.set_attempt(attempt);
  round.set_level(attempt == 0 && step != troubled_step_ && plan_.MayPresum() ? PresumLevel() : 0);
  board_.Open(round, ((slices() - 1) >> round.level()) + 1);
  return slices();
}

// The largest subtrees that leave the busiest worker no busier than single slices would. Workers
// that are missing count, so that one that returns finds work.
uint32_t SyncRounds::PresumLevel() const {
  const auto workers = std::max<uint64_t>({board_.workers(), plan_.job.cluster().workers(), 1});
  const auto busiest = [&](uint32_t level) {
    const uint64_t tasks = ((slices() - 1) >> level) + 1;
    return std::min<uint64_t>(((tasks + workers - 1) / workers) << level, slices());
  };
  uint32_t level = 0;
  while ((1U << level) < slices() && busiest(level + 1) == busiest(0)) ++level;
  return level;
}

}  // namespace pawl
