#include "ps/tables/frozen_store.h"

#include <algorithm>
#include <thread>

namespace pawl {

namespace {

// Each of them may have to be read from the disk, while commits wait.
constexpr size_t kSpilledAtOnce = 256;

}  // namespace

RowStore::Frozen::Frozen(std::shared_ptr<RowStore> store, std::vector<bool> wanted, uint64_t since)
    : store_(std::move(store)),
      horizon_(store_->ages_.horizon()),
      since_(since),
      unread_(std::move(wanted)) {
  const std::lock_guard lock(store_->mutex_);
  while (std::ranges::count(store_->snapshots_, number_, &Frozen::number_) > 0) ++number_;
  store_->snapshots_.push_back(this);
  if (!store_->cold_) return;
  spilled_.resize(unread_.size());
  cursor_ = store_->cold_->scratch().Scan(store_->number_, since);
}

RowStore::Frozen::~Frozen() {
  const std::lock_guard lock(store_->mutex_);
  std::erase(store_->snapshots_, this);
}

Status RowStore::Frozen::Next(size_t most, std::vector<float>& records,
                              TransferProgress& progress) {
  if (!std::exchange(ordered_, true)) {
    Order(progress);
    if (cursor_) PAWL_RETURN_IF_ERROR(NextCold(progress));
  }
  if (!cursor_) {
    NextWarm(most, records);
    return {};
  }
  for (records.clear(); records.size() < most * width() && !progress.cancelled;) {
    if (warm_taken_ == warm_.size() && next_ < order_.size()) {
      NextWarm(kSpilledAtOnce, warm_);
      warm_taken_ = 0;
    }
    const float* warm = warm_taken_ < warm_.size() ? &warm_[warm_taken_] : nullptr;
    if (warm == nullptr && cold_.empty()) break;
    // Of two copies, that in memory is the newer.
    const bool take_warm =
        warm != nullptr && (cold_.empty() || RecordId(warm) <= RecordId(cold_.data()));
    const float* taken = take_warm ? warm : cold_.data();
    records.insert(records.end(), taken, taken + width());
    if (take_warm) warm_taken_ += width();
    if (!cold_.empty() && RecordId(cold_.data()) == RecordId(taken))
      PAWL_RETURN_IF_ERROR(NextCold(progress));
  }
  return store_->cold_->status();
}

void RowStore::Frozen::NextWarm(size_t most, std::vector<float>& records) {
  records.clear();
  const std::lock_guard lock(store_->mutex_);
  for (const size_t end = std::min(order_.size(), next_ + most); next_ < end; ++next_) {
    if (next_ + kLookAhead < end) store_->pages_.Prefetch(order_[next_ + kLookAhead].place);
    const Place place = order_[next_].place;
    const float* record = Record(place);
    records.insert(records.end(), record, record + width());
    unread_[place] = false;
    if (!preserved_.empty()) preserved_.erase(place);
  }
}

Status RowStore::Frozen::NextCold(TransferProgress& progress) {
  do {
    const Result<std::span<const float>> next = cursor_->Next();
    store_->cold_->Note(next.status());
    PAWL_ASSIGN_OR_RETURN(cold_, next);
    ++progress.bytes;
  } while (!cold_.empty() && !progress.cancelled &&
           (RecordStep(cold_.data()) < since_ || !IsLive(cold_.data(), horizon_)));
  return {};
}

void RowStore::Frozen::Preserve(Place place) {
  if (place >= unread_.size() || !unread_[place] || (cursor_ && spilled_[place])) return;
  const std::span<const float> record(store_->pages_.At(place), width());
  if (!cursor_ || preserved_.size() <= unread_.size() / 16 || preserved_.contains(place)) {
    preserved_.try_emplace(place, record.begin(), record.end());
    return;
  }
  ColdRows& cold = *store_->cold_;
  const int64_t key = place;
  cold.Note(cold.scratch().Write(cold.SpareSpace(store_->number_, number_), {&key, 1}, record));
  spilled_[place] = true;
}

const float* RowStore::Frozen::Record(Place place) {
  if (cursor_ && spilled_[place]) {
    const int64_t key = place;
    read_back_.resize(width());
    store_->cold_->Read(store_->cold_->SpareSpace(store_->number_, number_), {&key, 1}, read_back_);
    return read_back_.data();
  }
  const auto found = preserved_.empty() ? preserved_.end() : preserved_.find(place);
  return found == preserved_.end() ? store_->pages_.At(place) : found->second.data();
}

// It counts as progress, since a save that shows none for long is abandoned.
void RowStore::Frozen::Order(TransferProgress& progress) {
  const size_t at_once = cursor_ ? kSpilledAtOnce : 1 << 14;
  std::unique_lock lock(store_->mutex_, std::defer_lock);
  order_.reserve(std::count(unread_.begin(), unread_.end(), true));
  for (size_t begin = 0; begin < unread_.size() && !progress.cancelled; begin += at_once) {
    // A mutex is not fair, and commits would wait for the whole scan.
    while (store_->update_waits_) std::this_thread::yield();
    lock.lock();
    for (size_t place = begin; place < std::min(unread_.size(), begin + at_once); ++place) {
      if (!unread_[place]) continue;
      const float* record = Record(place);
      unread_[place] = IsLive(record, horizon_);
      if (unread_[place]) order_.push_back({RecordId(record), static_cast<Place>(place)});
    }
    lock.unlock();
    ++progress.bytes;
  }
  Sort(order_, progress);
}

// In pieces, so that an abandoned save soon lets go of its store.
void RowStore::Frozen::Sort(std::span<Entry> entries, TransferProgress& progress) {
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

}  // namespace pawl
