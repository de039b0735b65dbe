#ifndef PAWL_PS_TABLES_ROW_STORE_H_
#define PAWL_PS_TABLES_ROW_STORE_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "common/protocol/machine.h"
#include "ps/checkpoint/format/row_layers.h"
#include "ps/tables/ages.h"
#include "ps/tables/cold_rows.h"
#include "ps/tables/record_pages.h"

namespace pawl {

// Saves alternate between this many chains of layers, so that one damaged file cannot take every
// kept checkpoint with it.
inline constexpr size_t kChains = 2;

// Records of one width by id, as common/model/rows.h lays them out. One thread uses it, while
// others may read its snapshots.
//
// With ColdRows, memory is a cache (row_cache.cc). It has the records in use, and the ids in use
// that have none. The disk has all others, and may have an older copy of one that is in memory.
class RowStore : public std::enable_shared_from_this<RowStore> {
 public:
  // `number` is the store's among the shard's. `ages` says whether Expire will be used.
  RowStore(uint32_t number, size_t width, bool ages, std::shared_ptr<ColdRows> cold);

  uint64_t size() const { return ages_.size(); }
  size_t width() const { return pages_.width(); }
  // Of the live records, without their index.
  uint64_t bytes() const { return size() * width() * sizeof(float); }
  const Ages& ages() const { return ages_; }

  // Each id's record, or null. They are valid until the next call that is not const.
  std::vector<const float*> Find(std::span<const int64_t> ids, ThreadTeam* team = nullptr);
  // The ids for which memory has no live record.
  std::vector<int64_t> Unsure(std::span<const int64_t> ids) const;
  // Work for another thread that brings these records into memory. Empty if there is none to do.
  std::function<Completion()> FetchAhead(std::span<const int64_t> ids);

  // Calls `change` with each id's position and values, which are zeros if it had no record.
  // The ids are distinct. `step` is the one being committed. With a `team`, calls overlap.
  using Change = std::function<void(size_t position, float* values, bool is_new)>;
  void Update(std::span<const int64_t> ids, uint64_t step, const Change& change,
              ThreadTeam* team = nullptr);
  // After the updates of a commit: the records below this rank go.
  void Expire(uint64_t horizon);

  // For loading, after Expire. Records that are `saved` are in the layers of chain 0. `clock` is
  // the step of the next commit.
  void Restore(std::span<const float> record, bool saved);
  void EndRestore(bool saved, uint64_t clock);

  // At most how many records have changed since the chain's last snapshot.
  uint64_t Changed(size_t chain) const { return changes_[chain].count; }
  // Those records, or all. Nothing is copied, except a record that changes before it is read.
  std::shared_ptr<RecordSource> Snapshot(size_t chain, bool all, uint64_t clock);

  // All records, in the same way, and with no effect on the chains.
  std::shared_ptr<RecordSource> Copy();

 private:
  class Fetch;
  class Frozen;

  // Since a chain's last snapshot.
  struct Changes {
    std::vector<bool> by_place;
    uint64_t count = 0;
    uint64_t first_step = 0;  // Which tells them among the cold records.
  };
  // How much the cache needs a place.
  struct Use {
    uint8_t credit : 2 = 0;  // How often the hand may pass it.
    bool pinned : 1 = false;
    bool dirty : 1 = false;  // The disk lacks the record as it is.
  };

  bool IsLiveAt(Place place) const { return IsLive(pages_.At(place), ages_.horizon()); }
  HashSum HashOf(Place place) const { return HashSum::Of(BytesOf({pages_.At(place), width()})); }
  std::unique_lock<std::mutex> Lock();
  // Each id's place. With cold rows it has one, which holds all that is known of it.
  std::vector<Place> Locate(std::span<const int64_t> ids, ThreadTeam* team);

  // These need the lock.
  Place Claim(int64_t id);
  void NoteClaims(size_t count);
  void Free(Place place);
  void Preserve(Place place);
  void MarkChanged(Place place, size_t first_chain);
  Place NextVictim() { return hand_ = hand_ + 1 < pages_.places() ? hand_ + 1 : 0; }
  void SweepDead();

  // The cache. Reserve gives each id a place, and returns the positions of those that have still
  // to be read.
  std::vector<size_t> Reserve(std::span<const int64_t> ids, std::span<Place> places);
  static void NoteChange(Use& use);
  void MakeRoom(size_t places);
  void BringIn(std::span<const int64_t> ids, std::span<Place> places, ThreadTeam* team);
  // Reads what is left of it, and fills the places that still wait for it.
  void Finish(const std::shared_ptr<Fetch>& fetch, ThreadTeam* team);

  const uint32_t number_;
  const std::shared_ptr<ColdRows> cold_;
  RecordPages pages_;
  Ages ages_;
  std::array<Changes, kChains> changes_;
  Place hand_ = 0;         // Goes round the places, for those that can be freed.
  uint64_t inserted_ = 0;  // Since the last sweep.

  std::vector<Use> uses_;  // By place, with cold rows.
  uint64_t fetches_ = 0;
  std::vector<std::shared_ptr<Fetch>> ahead_;  // Those under way.
  std::vector<float> outgoing_;                // Records on their way to the disk.

  std::mutex mutex_;  // Held to change records or pages, and by a snapshot to read them.
  std::atomic<bool> update_waits_ = false;
  std::vector<Frozen*> snapshots_;
};

}  // namespace pawl

#endif  // PAWL_PS_TABLES_ROW_STORE_H_
