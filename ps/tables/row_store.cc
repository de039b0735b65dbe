#include "ps/tables/row_store.h"

#include <glog/logging.h>

#include <algorithm>
#include <bit>
#include <thread>

#include "common/base/bytes.h"
#include "common/transport/shared_memory.h"

namespace pawl {
namespace {

// How far ahead of its use memory is asked for. A large table is never in the cache.
constexpr size_t kLookAhead = 16;
constexpr size_t kMostPageFloats = 8 << 20;

// g++ drops a call of a function that only prefetches, unless it has been inlined first.
[[gnu::always_inline]] inline void PrefetchRecord(const float* record, size_t width) {
  constexpr size_t kFloatsInLine = 16;
  for (size_t i = 0; i < std::min<size_t>(width, 64); i += kFloatsInLine) {
    __builtin_prefetch(record + i);
  }
  __builtin_prefetch(record + width - 1);
}

}  // namespace

class RowStore::Frozen final : public RecordSource {
 public:
  Frozen(std::shared_ptr<RowStore> store, std::vector<bool> wanted)
      : store_(std::move(store)), oldest_step_(store_->oldest_step_), unread_(std::move(wanted)) {
    const std::lock_guard lock(store_->mutex_);
    store_->snapshots_.push_back(this);
  }

  ~Frozen() override {
    const std::lock_guard lock(store_->mutex_);
    std::erase(store_->snapshots_, this);
  }

  size_t width() const override { return store_->width_; }

  void Next(size_t most, std::vector<float>& records, TransferProgress& progress) override {
    if (!std::exchange(ordered_, true)) Order(progress);
    records.clear();
    const std::lock_guard lock(store_->mutex_);
    for (const size_t end = std::min(order_.size(), next_ + most); next_ < end; ++next_) {
      if (next_ + kLookAhead < end)
        PrefetchRecord(store_->At(order_[next_ + kLookAhead].place), width());
      const Place place = order_[next_].place;
      const float* record = Record(place);
      records.insert(records.end(), record, record + width());
      unread_[place] = false;
      if (!preserved_.empty()) preserved_.erase(place);
    }
  }

  // With the store's mutex held, before the place changes.
  void Preserve(Place place) {
    if (place >= unread_.size() || !unread_[place]) return;
    preserved_.try_emplace(place, store_->At(place), store_->At(place) + width());
  }

 private:
  struct [[gnu::packed]] Entry {
    int64_t id;
    Place place;
  };

  const float* Record(Place place) const {
    const auto found = preserved_.empty() ? preserved_.end() : preserved_.find(place);
    return found == preserved_.end() ? store_->At(place) : found->second.data();
  }

  // It counts as progress, since a save that shows none for long is abandoned.
  void Order(TransferProgress& progress) {
    constexpr size_t kPlacesAtOnce = 1 << 14;
    std::unique_lock lock(store_->mutex_, std::defer_lock);
    order_.reserve(std::count(unread_.begin(), unread_.end(), true));
    for (size_t begin = 0; begin < unread_.size() && !progress.cancelled; begin += kPlacesAtOnce) {
      // A mutex is not fair, and commits would wait for the whole scan.
      while (store_->update_waits_) std::this_thread::yield();
      lock.lock();
      for (size_t place = begin; place < std::min(unread_.size(), begin + kPlacesAtOnce); ++place) {
        if (!unread_[place]) continue;
        const float* record = Record(place);
        if (RecordStep(record) < oldest_step_) continue;
        order_.push_back({RecordId(record), static_cast<Place>(place)});
      }
      lock.unlock();
      ++progress.bytes;
    }
    Sort(order_, progress);
  }

  // In pieces, so that an abandoned save soon lets go of its store.
  static void Sort(std::span<Entry> entries, TransferProgress& progress) {
    constexpr size_t kSortedAtOnce = 1 << 16;
    const auto by_id = [](const Entry& a, const Entry& b) { return a.id < b.id; };
    if (progress.cancelled) return;
    ++progress.bytes;
    if (entries.size() <= kSortedAtOnce) return std::sort(entries.begin(), entries.end(), by_id);
    const size_t half = entries.size() / 2;
    std::nth_element(entries.begin(), entries.begin() + static_cast<ptrdiff_t>(half), entries.end(),
                     by_id);
    Sort(entries.first(half), progress);
    Sort(entries.subspan(half), progress);
  }

  const std::shared_ptr<RowStore> store_;
  const uint64_t oldest_step_;
  std::vector<bool> unread_;  // By place.
  absl::flat_hash_map<Place, std::vector<float>> preserved_;
  bool ordered_ = false;
  std::vector<Entry> order_;
  size_t next_ = 0;
};

RowStore::RowStore(size_t width, uint64_t expire_after)
    : width_(width),
      page_shift_(static_cast<int>(std::bit_width(kMostPageFloats / width)) - 1),
      expire_after_(expire_after) {}

void RowStore::Find(std::span<const int64_t> ids, std::vector<const float*>& records) const {
  std::vector<Place> places(ids.size());
  FindPlaces(ids, places);
  records.clear();
  for (const Place place : places) records.push_back(place == kNoPlace ? nullptr : At(place));
}

void RowStore::Update(std::span<const int64_t> ids, uint64_t step, const Change& change,
                      ThreadTeam* team) {
  std::vector<Place> places(ids.size());
  ForRanges(team, ids.size(), [&](size_t begin, size_t end) {
    FindPlaces(ids.subspan(begin, end - begin), std::span(places).subspan(begin));
  });
  update_waits_ = true;
  const std::lock_guard lock(mutex_);
  update_waits_ = false;
  std::vector<bool> is_new(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    is_new[i] = places[i] == kNoPlace;
    if (is_new[i]) {
      places[i] = Insert(ids[i], step);
    } else {
      Preserve(places[i]);
    }
    MarkChanged(places[i], 0);
  }

  std::mutex adding;
  ForRanges(team, ids.size(), [&](size_t begin, size_t end) {
    HashSum difference;
    for (size_t i = begin; i < end; ++i) {
      if (i + kLookAhead < end) PrefetchRecord(At(places[i + kLookAhead]), width_);
      float* record = At(places[i]);
      if (is_new[i]) {
        std::fill_n(record, width_, 0.0F);
      } else {
        difference -= HashOf(places[i]);
      }
      SetRecordHeader(record, ids[i], step);
      change(i, record + kRecordHeader, is_new[i]);
    }
    // Apart, since reading a record at once would wait for its stores.
    for (size_t i = begin; i < end; ++i) difference += HashOf(places[i]);
    const std::lock_guard added(adding);
    hashes_ += difference;
  });
}

void RowStore::Expire(uint64_t step) {
  if (expire_after_ == 0 || step < expire_after_) return;
  oldest_step_ = std::max(oldest_step_, step - expire_after_ + 1);
  while (!by_age_.empty() && by_age_.begin()->first < oldest_step_) {
    const auto due = by_age_.extract(by_age_.begin());
    for (const Place place : due.mapped()) {
      const float* record = At(place);
      if (RecordStep(record) >= oldest_step_) {
        by_age_[RecordStep(record)].push_back(place);
        continue;
      }
      index_[PartOf(RecordId(record))].erase(RecordId(record));
      hashes_ -= HashOf(place);
      --size_;
      free_.push_back(place);
    }
  }
}

void RowStore::Restore(std::span<const float> record, bool saved) {
  const Place place = Insert(RecordId(record.data()), RecordStep(record.data()));
  std::ranges::copy(record, At(place));
  hashes_ += HashOf(place);
  MarkChanged(place, saved ? 1 : 0);
}

std::shared_ptr<RecordSource> RowStore::Snapshot(size_t chain, bool all,
                                                 proto::SavedStore& totals) {
  totals.set_records(size_);
  totals.set_hash_low(hashes_.low);
  totals.set_hash_high(hashes_.high);
  totals.set_oldest_step(oldest_step_);
  changed_counts_[chain] = 0;
  std::vector<bool> wanted = std::exchange(changed_[chain], std::vector<bool>(places_));
  if (all) wanted.assign(places_, true);
  return std::make_shared<Frozen>(shared_from_this(), std::move(wanted));
}

// Flattened for the reason given at PrefetchRecord.
[[gnu::flatten]] void RowStore::FindPlaces(std::span<const int64_t> ids,
                                           std::span<Place> places) const {
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i + kLookAhead < ids.size())
      index_[PartOf(ids[i + kLookAhead])].prefetch(ids[i + kLookAhead]);
    const Index& part = index_[PartOf(ids[i])];
    const auto found = part.find(ids[i]);
    places[i] = found == part.end() ? kNoPlace : found->second;
  }
}

void RowStore::AddPage() {
  const std::span<float> page =
      pages_.emplace_back(MapPages(width_ << page_shift_)).mutable_values();
  // A small table takes only the memory that it touches.
  if (pages_.size() > 1) madvise(page.data(), page.size_bytes(), MADV_HUGEPAGE);
}

RowStore::Place RowStore::Insert(int64_t id, uint64_t step) {
  Place place = places_;
  if (free_.empty()) {
    CHECK_LT(++places_, kNoPlace)
        << "a table has too many rows for one shard; raise cluster.shards";
    if (place >> page_shift_ == pages_.size()) AddPage();
    for (std::vector<bool>& changed : changed_) changed.push_back(false);
  } else {
    place = free_.back();
    free_.pop_back();
    Preserve(place);
  }
  index_[PartOf(id)].emplace(id, place);
  ++size_;
  if (expire_after_ > 0) by_age_[step].push_back(place);
  return place;
}

void RowStore::Preserve(Place place) {
  for (Frozen* snapshot : snapshots_) snapshot->Preserve(place);
}

void RowStore::MarkChanged(Place place, size_t first_chain) {
  for (size_t chain = first_chain; chain < kChains; ++chain) {
    if (changed_[chain][place]) continue;
    changed_[chain][place] = true;
    ++changed_counts_[chain];
  }
}

HashSum RowStore::HashOf(Place place) const { return HashSum::Of(BytesOf({At(place), width_})); }

}  // namespace pawl
