#include "ps/tables/row_store.h"

#include <glog/logging.h>

#include <algorithm>
#include <bit>
#include <thread>

#include "common/bytes.h"
#include "common/shared_memory.h"

namespace pawl {
namespace {

// How far ahead of its use memory is asked for. A large table is never in the cache.
constexpr size_t kLookAhead = 16;
constexpr size_t kMostPageFloats = 8 << 20;

void PrefetchRecord(const float* record, size_t width) {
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
        PrefetchRecord(store_->At(order_[next_ + kLookAhead].slot), width());
      const Slot slot = order_[next_].slot;
      const float* record = Record(slot);
      records.insert(records.end(), record, record + width());
      unread_[slot] = false;
      if (!preserved_.empty()) preserved_.erase(slot);
    }
  }

  // With the store's mutex held, before the slot changes.
  void Preserve(Slot slot) {
    if (slot >= unread_.size() || !unread_[slot]) return;
    preserved_.try_emplace(slot, store_->At(slot), store_->At(slot) + width());
  }

 private:
  struct [[gnu::packed]] Entry {
    int64_t id;
    Slot slot;
  };

  const float* Record(Slot slot) const {
    const auto found = preserved_.empty() ? preserved_.end() : preserved_.find(slot);
    return found == preserved_.end() ? store_->At(slot) : found->second.data();
  }

  // It counts as progress, since a save that shows none for long is abandoned.
  void Order(TransferProgress& progress) {
    constexpr size_t kSlotsAtOnce = 1 << 14;
    std::unique_lock lock(store_->mutex_, std::defer_lock);
    order_.reserve(std::count(unread_.begin(), unread_.end(), true));
    for (size_t begin = 0; begin < unread_.size() && !progress.cancelled; begin += kSlotsAtOnce) {
      // A mutex is not fair, and commits would wait for the whole scan.
      while (store_->update_waits_) std::this_thread::yield();
      lock.lock();
      for (size_t slot = begin; slot < std::min(unread_.size(), begin + kSlotsAtOnce); ++slot) {
        if (!unread_[slot]) continue;
        const float* record = Record(slot);
        if (RecordStep(record) < oldest_step_) continue;
        order_.push_back({RecordId(record), static_cast<Slot>(slot)});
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
  std::vector<bool> unread_;  // By slot.
  absl::flat_hash_map<Slot, std::vector<float>> preserved_;
  bool ordered_ = false;
  std::vector<Entry> order_;
  size_t next_ = 0;
};

RowStore::RowStore(size_t width, uint64_t expire_after)
    : width_(width),
      page_shift_(static_cast<int>(std::bit_width(kMostPageFloats / width)) - 1),
      expire_after_(expire_after) {}

void RowStore::Find(std::span<const int64_t> ids, std::vector<const float*>& records) const {
  std::vector<Slot> slots(ids.size());
  FindSlots(ids, slots);
  records.clear();
  for (const Slot slot : slots) records.push_back(slot == kNoSlot ? nullptr : At(slot));
}

void RowStore::Update(std::span<const int64_t> ids, uint64_t step, const Change& change,
                      ThreadTeam* team) {
  std::vector<Slot> slots(ids.size());
  ForRanges(team, ids.size(), [&](size_t begin, size_t end) {
    FindSlots(ids.subspan(begin, end - begin), std::span(slots).subspan(begin));
  });
  update_waits_ = true;
  const std::lock_guard lock(mutex_);
  update_waits_ = false;
  std::vector<bool> is_new(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    is_new[i] = slots[i] == kNoSlot;
    if (is_new[i]) {
      slots[i] = Insert(ids[i], step);
    } else {
      Preserve(slots[i]);
    }
    MarkChanged(slots[i], 0);
  }

  std::mutex adding;
  ForRanges(team, ids.size(), [&](size_t begin, size_t end) {
    HashSum difference;
    for (size_t i = begin; i < end; ++i) {
      if (i + kLookAhead < end) PrefetchRecord(At(slots[i + kLookAhead]), width_);
      float* record = At(slots[i]);
      if (is_new[i]) {
        std::fill_n(record, width_, 0.0F);
      } else {
        difference -= HashOf(slots[i]);
      }
      SetRecordHeader(record, ids[i], step);
      change(i, record + kRecordHeader, is_new[i]);
    }
    // Apart, since reading a record at once would wait for its stores.
    for (size_t i = begin; i < end; ++i) difference += HashOf(slots[i]);
    const std::lock_guard added(adding);
    hashes_ += difference;
  });
}

void RowStore::Expire(uint64_t step) {
  if (expire_after_ == 0 || step < expire_after_) return;
  oldest_step_ = std::max(oldest_step_, step - expire_after_ + 1);
  while (!by_age_.empty() && by_age_.begin()->first < oldest_step_) {
    const auto due = by_age_.extract(by_age_.begin());
    for (const Slot slot : due.mapped()) {
      const float* record = At(slot);
      if (RecordStep(record) >= oldest_step_) {
        by_age_[RecordStep(record)].push_back(slot);
        continue;
      }
      index_[PartOf(RecordId(record))].erase(RecordId(record));
      hashes_ -= HashOf(slot);
      --size_;
      free_.push_back(slot);
    }
  }
}

void RowStore::Restore(std::span<const float> record, bool saved) {
  const Slot slot = Insert(RecordId(record.data()), RecordStep(record.data()));
  std::ranges::copy(record, At(slot));
  hashes_ += HashOf(slot);
  MarkChanged(slot, saved ? 1 : 0);
}

std::shared_ptr<RecordSource> RowStore::Snapshot(size_t chain, bool all,
                                                 proto::SavedStore& totals) {
  totals.set_records(size_);
  totals.set_hash_low(hashes_.low);
  totals.set_hash_high(hashes_.high);
  totals.set_oldest_step(oldest_step_);
  changed_counts_[chain] = 0;
  std::vector<bool> wanted = std::exchange(changed_[chain], std::vector<bool>(slots_));
  if (all) wanted.assign(slots_, true);
  return std::make_shared<Frozen>(shared_from_this(), std::move(wanted));
}

void RowStore::FindSlots(std::span<const int64_t> ids, std::span<Slot> slots) const {
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i + kLookAhead < ids.size())
      index_[PartOf(ids[i + kLookAhead])].prefetch(ids[i + kLookAhead]);
    const Index& part = index_[PartOf(ids[i])];
    const auto found = part.find(ids[i]);
    slots[i] = found == part.end() ? kNoSlot : found->second;
  }
}

void RowStore::AddPage() {
  const std::span<float> page =
      pages_.emplace_back(MapPages(width_ << page_shift_)).mutable_values();
  // A small table takes only the memory that it touches.
  if (pages_.size() > 1) madvise(page.data(), page.size_bytes(), MADV_HUGEPAGE);
}

RowStore::Slot RowStore::Insert(int64_t id, uint64_t step) {
  Slot slot = slots_;
  if (free_.empty()) {
    CHECK_LT(++slots_, kNoSlot) << "a table has too many rows for one shard; raise cluster.shards";
    if (slot >> page_shift_ == pages_.size()) AddPage();
    for (std::vector<bool>& changed : changed_) changed.push_back(false);
  } else {
    slot = free_.back();
    free_.pop_back();
    Preserve(slot);
  }
  index_[PartOf(id)].emplace(id, slot);
  ++size_;
  if (expire_after_ > 0) by_age_[step].push_back(slot);
  return slot;
}

void RowStore::Preserve(Slot slot) {
  for (Frozen* snapshot : snapshots_) snapshot->Preserve(slot);
}

void RowStore::MarkChanged(Slot slot, size_t first_chain) {
  for (size_t chain = first_chain; chain < kChains; ++chain) {
    if (changed_[chain][slot]) continue;
    changed_[chain][slot] = true;
    ++changed_counts_[chain];
  }
}

HashSum RowStore::HashOf(Slot slot) const { return HashSum::Of(BytesOf({At(slot), width_})); }

}  // namespace pawl
