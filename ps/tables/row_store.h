#ifndef PAWL_PS_TABLES_ROW_STORE_H_
#define PAWL_PS_TABLES_ROW_STORE_H_

#include <absl/container/flat_hash_map.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "common/base/buffer.h"
#include "common/base/hash.h"
#include "common/model/rows.h"
#include "ps/checkpoint/format/row_layers.h"
#include "ps/tables/bulk.h"

namespace pawl {

// Saves alternate between this many chains of layers, so that one damaged file cannot take every
// kept checkpoint with it.
inline constexpr size_t kChains = 2;

// Records of one width by id, as common/model/rows.h lays them out. One thread uses it, while
// others may read its snapshots.
class RowStore : public std::enable_shared_from_this<RowStore> {
 public:
  // A record goes once `expire_after` commits have not changed it; with 0, never.
  RowStore(size_t width, uint64_t expire_after);

  uint64_t size() const { return size_; }
  // Of the live records, without their index.
  uint64_t bytes() const { return size_ * width_ * sizeof(float); }

  // Replaces `records` with each id's record, or null.
  void Find(std::span<const int64_t> ids, std::vector<const float*>& records) const;

  // Calls `change` with each id's position and values, which are zeros if it had no record.
  // The ids are distinct. `step` is the one being committed. With a `team`, calls overlap.
  using Change = std::function<void(size_t position, float* values, bool is_new)>;
  void Update(std::span<const int64_t> ids, uint64_t step, const Change& change,
              ThreadTeam* team = nullptr);
  // After the updates of that commit.
  void Expire(uint64_t step);

  // For loading. A record that is `saved` is in the layers of chain 0.
  void Restore(std::span<const float> record, bool saved);
  void SetOldestStep(uint64_t step) { oldest_step_ = step; }

  // At most how many records have changed since the chain's last snapshot.
  uint64_t Changed(size_t chain) const { return changed_counts_[chain]; }
  // Those records, or all. Nothing is copied, except a record that changes before it is read.
  std::shared_ptr<RecordSource> Snapshot(size_t chain, bool all, proto::SavedStore& totals);

 private:
  class Frozen;
  using Place = uint32_t;
  using Index = absl::flat_hash_map<int64_t, Place, RowHash, std::equal_to<>,
                                    HugePageAllocator<std::pair<const int64_t, Place>>>;
  static constexpr Place kNoPlace = UINT32_MAX;

  float* At(Place place) const {
    return const_cast<float*>(pages_[place >> page_shift_].values().data()) +
           (place & ((Place{1} << page_shift_) - 1)) * width_;
  }
  static size_t PartOf(int64_t id) { return RowHash()(id) >> 59; }
  void FindPlaces(std::span<const int64_t> ids, std::span<Place> places) const;
  void AddPage();
  Place Insert(int64_t id, uint64_t step);
  void Preserve(Place place);
  void MarkChanged(Place place, size_t first_chain);
  HashSum HashOf(Place place) const;

  const size_t width_;
  const int page_shift_;  // A page has 2 to this power of records.
  const uint64_t expire_after_;
  std::vector<Buffer> pages_;
  // In parts, so that growing never needs a second copy of all of it.
  std::array<Index, 32> index_;
  Place places_ = 0;
  std::vector<Place> free_;
  uint64_t size_ = 0;
  HashSum hashes_;

  // Records from before it have expired. That also marks the free places, and spares tombstones.
  uint64_t oldest_step_ = 0;
  // Each live place once, under a step no later than its own.
  std::map<uint64_t, std::vector<Place>> by_age_;

  std::array<std::vector<bool>, kChains> changed_;  // By place.
  std::array<uint64_t, kChains> changed_counts_ = {};

  std::mutex mutex_;  // Held to change records or pages, and by a snapshot to read them.
  std::atomic<bool> update_waits_ = false;
  std::vector<Frozen*> snapshots_;
};

}  // namespace pawl

#endif  // PAWL_PS_TABLES_ROW_STORE_H_
