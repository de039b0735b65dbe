#ifndef PAWL_PS_TABLES_AGES_H_
#define PAWL_PS_TABLES_AGES_H_

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <map>
#include <set>

#include "common/base/hash.h"
#include "common/model/rows.h"
#include "proto/checkpoint.pb.h"
#include "proto/wire.pb.h"

namespace pawl {

// Counts a store's live records and sums their hashes, by rank. Old records thus go without being
// looked at, wherever they lie: they are dead once the horizon has passed them.
class Ages {
 public:
  // Unless it is `rising`, the horizon moves only while there are no records.
  explicit Ages(bool rising) : rising_(rising) {}

  uint64_t size() const { return all_.records; }
  // The lowest rank that lives.
  uint64_t horizon() const { return horizon_; }

  void Add(uint64_t rank, HashSum hash);
  void Remove(uint64_t rank, HashSum hash);
  void Raise(uint64_t horizon);

  void Describe(proto::SavedStore& saved) const;
  // Of the records from rank `first` on, after `renewed` of each rank have become the newest. It
  // lists the ranks below `end`.
  proto::Census TakeCensus(uint64_t first, uint64_t end,
                           const absl::flat_hash_map<uint64_t, uint64_t>& renewed) const;

 private:
  struct Cohort {
    uint64_t records = 0;
    HashSum hashes;
  };

  const bool rising_;
  uint64_t horizon_ = 0;
  Cohort all_;
  absl::flat_hash_map<uint64_t, Cohort> by_rank_;  // None is empty.
  std::set<uint64_t> ranks_;                       // Its keys.
};

}  // namespace pawl

#endif  // PAWL_PS_TABLES_AGES_H_
