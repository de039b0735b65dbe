#include "ps/tables/row_store.h"

#include <algorithm>

#include "ps/tables/frozen_store.h"

namespace pawl {

RowStore::RowStore(uint32_t number, size_t width, bool ages, std::shared_ptr<ColdRows> cold)
    : number_(number), cold_(std::move(cold)), pages_(width), ages_(ages) {}

std::vector<const float*> RowStore::Find(std::span<const int64_t> ids, ThreadTeam* team) {
  const std::vector<Place> places = Locate(ids, team);
  const bool all_live = !cold_ && ages_.horizon() == 0;
  std::vector<const float*> records(ids.size());
  ForRanges(all_live ? nullptr : team, ids.size(), [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) {
      if (!all_live && i + kLookAhead < end && places[i + kLookAhead] != kNoPlace)
        pages_.Prefetch(places[i + kLookAhead]);
      if (places[i] != kNoPlace && (all_live || IsLiveAt(places[i])))
        records[i] = pages_.At(places[i]);
    }
  });
  return records;
}

std::vector<Place> RowStore::Locate(std::span<const int64_t> ids, ThreadTeam* team) {
  std::vector<Place> places(ids.size());
  ForRanges(team, ids.size(), [&](size_t begin, size_t end) {
    pages_.Find(ids.subspan(begin, end - begin), std::span(places).subspan(begin));
  });
  if (cold_) BringIn(ids, places, team);
  return places;
}

void RowStore::Update(std::span<const int64_t> ids, uint64_t step, const Change& change,
                      ThreadTeam* team) {
  std::vector<Place> places = Locate(ids, team);
  const std::unique_lock lock = Lock();
  std::vector<int64_t> placeless;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (places[i] == kNoPlace) placeless.push_back(ids[i]);
  }
  const std::vector<Place> claimed = pages_.ClaimNew(placeless, team);
  NoteClaims(claimed.size());
  for (size_t i = 0, next = 0; i < ids.size(); ++i) {
    if (places[i] == kNoPlace) places[i] = claimed[next++];
    Preserve(places[i]);
    MarkChanged(places[i], 0);
    if (cold_) NoteChange(uses_[places[i]]);
  }

  std::mutex counting;
  ForRanges(team, ids.size(), [&](size_t begin, size_t end) {
    std::vector<std::pair<uint64_t, HashSum>> before;
    before.reserve(end - begin);
    for (size_t i = begin; i < end; ++i) {
      if (i + kLookAhead < end) pages_.Prefetch(places[i + kLookAhead]);
      float* record = pages_.At(places[i]);
      const bool is_new = !IsLiveAt(places[i]);
      if (is_new) {
        std::fill_n(record, width(), 0.0F);
      } else {
        before.emplace_back(RankOf(record), HashOf(places[i]));
      }
      SetRecordHeader(record, ids[i], step);
      change(i, record + kRecordHeader, is_new);
    }
    // Apart, since reading a record at once would wait for its stores.
    std::vector<HashSum> after(end - begin);
    for (size_t i = begin; i < end; ++i) after[i - begin] = HashOf(places[i]);

    const std::lock_guard counted(counting);
    for (const auto& [rank, hash] : before) ages_.Remove(rank, hash);
    for (size_t i = begin; i < end; ++i) ages_.Add(RankOf(ids[i], step), after[i - begin]);
  });
}

void RowStore::Expire(uint64_t horizon) {
  ages_.Raise(horizon);
  if (ages_.horizon() == 0) return;
  const std::unique_lock lock = Lock();
  if (!cold_) return SweepDead();
  uint64_t needed = ages_.horizon();
  for (const Frozen* snapshot : snapshots_) needed = std::min(needed, snapshot->horizon());
  cold_->Forget(number_, needed);
}

// Frees about as many places as new records take, once one in kShare is dead.
void RowStore::SweepDead() {
  constexpr uint64_t kShare = 16;
  const uint64_t visits =
      std::min<uint64_t>(2 * kShare * std::exchange(inserted_, 0), pages_.places());
  for (uint64_t i = 0; i < visits; ++i) {
    if ((pages_.places() - pages_.free_places() - size()) * kShare < pages_.places()) return;
    const Place place = NextVictim();
    if (RecordStep(pages_.At(place)) != kFreeStep && !IsLiveAt(place)) Free(place);
  }
}

void RowStore::Restore(std::span<const float> record, bool saved) {
  ages_.Add(RankOf(record.data()), HashSum::Of(BytesOf(record)));
  if (!cold_) {
    const Place place = Claim(RecordId(record.data()));
    std::ranges::copy(record, pages_.At(place));
    return MarkChanged(place, saved ? 1 : 0);
  }
  // The cache starts empty, so that the stores share its memory by their use.
  constexpr size_t kFloatsAtOnce = 1 << 18;
  for (Changes& changes : std::span(changes_).subspan(saved ? 1 : 0)) ++changes.count;
  outgoing_.insert(outgoing_.end(), record.begin(), record.end());
  if (outgoing_.size() >= kFloatsAtOnce)
    cold_->Write(number_, std::exchange(outgoing_, {}), width());
}

void RowStore::EndRestore(bool saved, uint64_t clock) {
  if (cold_) cold_->Write(number_, std::exchange(outgoing_, {}), width());
  if (saved) changes_[0].first_step = clock;
  inserted_ = 0;
}

std::shared_ptr<RecordSource> RowStore::Snapshot(size_t chain, bool all, uint64_t clock) {
  Changes changes = std::exchange(changes_[chain], {std::vector<bool>(pages_.places()), 0, clock});
  if (all) changes = {std::vector<bool>(pages_.places(), true)};
  return std::make_shared<Frozen>(shared_from_this(), std::move(changes.by_place),
                                  changes.first_step);
}

std::shared_ptr<RecordSource> RowStore::Copy() {
  return std::make_shared<Frozen>(shared_from_this(), std::vector<bool>(pages_.places(), true), 0);
}

std::unique_lock<std::mutex> RowStore::Lock() {
  update_waits_ = true;
  std::unique_lock lock(mutex_);
  update_waits_ = false;
  return lock;
}

Place RowStore::Claim(int64_t id) {
  const auto [place, is_new] = pages_.Claim(id);
  if (!is_new) return place;
  NoteClaims(1);
  Preserve(place);  // It may have been free at a snapshot of all places.
  return place;
}

void RowStore::NoteClaims(size_t count) {
  inserted_ += count;
  for (Changes& changes : changes_) changes.by_place.resize(pages_.places());
  if (cold_) uses_.resize(pages_.places());
}

void RowStore::Free(Place place) {
  Preserve(place);
  for (Changes& changes : changes_) changes.by_place[place] = false;
  pages_.Free(place);
}

void RowStore::Preserve(Place place) {
  for (Frozen* snapshot : snapshots_) snapshot->Preserve(place);
}

void RowStore::MarkChanged(Place place, size_t first_chain) {
  for (Changes& changes : std::span(changes_).subspan(first_chain)) {
    if (changes.by_place[place]) continue;
    changes.by_place[place] = true;
    ++changes.count;
  }
}

}  // namespace pawl
