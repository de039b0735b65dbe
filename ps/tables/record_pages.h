#ifndef PAWL_PS_TABLES_RECORD_PAGES_H_
#define PAWL_PS_TABLES_RECORD_PAGES_H_

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "common/base/buffer.h"
#include "common/model/rows.h"
#include "ps/tables/bulk.h"

namespace pawl {

using Place = uint32_t;
inline constexpr Place kNoPlace = UINT32_MAX;

// A step from here on says that a place holds no record.
inline constexpr uint64_t kNoStep = uint64_t{1} << 63;
inline constexpr uint64_t kFreeStep = UINT64_MAX;  // Nor is it any id's.

inline bool IsLive(const float* record, uint64_t horizon) {
  return RecordStep(record) < kNoStep && (horizon == 0 || RankOf(record) >= horizon);
}

// How far ahead of its use memory is asked for. A large table is never in the cache.
inline constexpr size_t kLookAhead = 16;

// Places in memory for records of one width, and an index from ids to them. A record never moves.
class RecordPages {
 public:
  // The most that a place takes beside its record: in the index, in flags, and in a save's order.
  static constexpr size_t kOverheadBytes = 48;

  explicit RecordPages(size_t width);

  size_t width() const { return width_; }
  // Free ones included.
  Place places() const { return places_; }
  size_t free_places() const { return free_.size(); }

  float* At(Place place) const {
    return const_cast<float*>(pages_[place >> page_shift_].values().data()) +
           (place & ((Place{1} << page_shift_) - 1)) * width_;
  }
  [[gnu::always_inline]] void Prefetch(Place place) const { PrefetchRow(At(place), width_); }

  // kNoPlace for an id that has none. Threads may call it at once.
  void Find(std::span<const int64_t> ids, std::span<Place> places) const;
  // The id's place, and whether it has just got it. Such a place has the id, and kNoStep.
  std::pair<Place, bool> Claim(int64_t id);
  // The same for distinct ids that have none.
  std::vector<Place> ClaimNew(std::span<const int64_t> ids, ThreadTeam* team);
  void Free(Place place);

 private:
  struct [[gnu::packed, gnu::aligned(4)]] Entry {
    int64_t id;
    Place place;
  };
  struct ById {
    using is_transparent = void;
    static int64_t IdOf(int64_t id) { return id; }
    static int64_t IdOf(const Entry& entry) { return entry.id; }
    size_t operator()(const auto& key) const { return RowHash()(IdOf(key)); }
    bool operator()(const auto& a, const auto& b) const { return IdOf(a) == IdOf(b); }
  };
  using Index = absl::flat_hash_set<Entry, ById, ById, HugePageAllocator<Entry>>;

  static constexpr int kPartBits = 5;

  static size_t PartOf(int64_t id) { return RowHash()(id) >> (64 - kPartBits); }
  static void Insert(std::span<const Entry> entries, Index& part);
  Place NextPlace();

  const size_t width_;
  const int page_shift_;  // A page has 2 to this power of records.
  std::vector<Buffer> pages_;
  // In parts, so that growing never needs a second copy of all of it.
  std::array<Index, 1 << kPartBits> index_;
  Place places_ = 0;
  std::vector<Place> free_;
};

}  // namespace pawl

#endif  // PAWL_PS_TABLES_RECORD_PAGES_H_
