#include "ps/tables/ages.h"

#include <glog/logging.h>

#include <algorithm>

namespace pawl {

void Ages::Add(uint64_t rank, HashSum hash) {
  ++all_.records;
  all_.hashes += hash;
  if (!rising_) return;
  Cohort& cohort = by_rank_[rank];
  if (cohort.records++ == 0) ranks_.insert(rank);
  cohort.hashes += hash;
}

void Ages::Remove(uint64_t rank, HashSum hash) {
  --all_.records;
  all_.hashes -= hash;
  if (!rising_) return;
  const auto cohort = by_rank_.find(rank);
  CHECK(cohort != by_rank_.end());
  cohort->second.hashes -= hash;
  if (--cohort->second.records > 0) return;
  by_rank_.erase(cohort);
  ranks_.erase(rank);
}

void Ages::Raise(uint64_t horizon) {
  if (horizon <= horizon_) return;
  CHECK(rising_ || size() == 0);
  horizon_ = horizon;
  while (!ranks_.empty() && *ranks_.begin() < horizon) {
    const Cohort gone = by_rank_.extract(ranks_.extract(ranks_.begin()).value()).mapped();
    all_.records -= gone.records;
    all_.hashes -= gone.hashes;
  }
}

void Ages::Describe(proto::SavedStore& saved) const {
  saved.set_records(all_.records);
  saved.set_hash_low(all_.hashes.low);
  saved.set_hash_high(all_.hashes.high);
  saved.set_oldest_step(horizon_ < kLots ? 0 : horizon_ - kLots + 1);
  if (horizon_ > 0 && horizon_ < kLots) saved.set_oldest_lot(static_cast<uint32_t>(horizon_));
}

proto::Census Ages::TakeCensus(uint64_t first, uint64_t end,
                               const absl::flat_hash_map<uint64_t, uint64_t>& renewed) const {
  proto::Census census;
  census.set_rows(size());
  for (const uint64_t rank : ranks_) {
    if (rank >= end || census.ranks_size() == kRanksInCensus) break;
    const auto leaving = renewed.find(rank);
    const uint64_t left =
        by_rank_.at(rank).records - (leaving == renewed.end() ? 0 : leaving->second);
    if (rank < first) {
      census.set_rows(census.rows() - left);
    } else if (left > 0) {
      census.add_ranks(rank);
      census.add_counts(left);
    }
  }
  return census;
}

}  // namespace pawl
