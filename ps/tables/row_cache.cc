// What a RowStore does only with cold rows: it keeps those in use in memory.

#include <algorithm>

#include "ps/tables/row_store.h"

namespace pawl {
namespace {

// A place whose record is being read has a step between kNoStep and kFreeStep. It tells which
// fetch may fill it, since the record may have come, changed and gone again before that one ends.
uint64_t AwaitingFetch(uint64_t fetch) { return kNoStep + 1 + fetch; }

}  // namespace

std::vector<size_t> RowStore::Reserve(std::span<const int64_t> ids, std::span<Place> places) {
  size_t lacking = 0;
  for (const Place place : places) {
    if (place == kNoPlace) {
      ++lacking;
    } else {
      uses_[place] = Use::kNow;
    }
  }
  MakeRoom(lacking);
  std::vector<size_t> missing;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i + kLookAhead < ids.size() && places[i + kLookAhead] != kNoPlace)
      pages_.Prefetch(places[i + kLookAhead]);
    if (places[i] == kNoPlace) {
      places[i] = Claim(ids[i]);
      SetRecordHeader(pages_.At(places[i]), ids[i], AwaitingFetch(0));
    }
    if (RecordStep(pages_.At(places[i])) > kNoStep) missing.push_back(i);
    uses_[places[i]] = Use::kLately;
  }
  return missing;
}

// A clock: a place that was used lately is spared once. If all are in use now, the cache grows past
// its limit.
void RowStore::MakeRoom(size_t places) {
  places -= std::min(places, pages_.free_places());
  places -= cold_->Grant(places, width() * sizeof(float) + RecordPages::kOverheadBytes);
  for (uint64_t visits = 0; places > 0 && visits < 2 * uint64_t{pages_.places()}; ++visits) {
    const Place place = NextVictim();
    if (uses_[place] != Use::kLongAgo) {
      if (uses_[place] == Use::kLately) uses_[place] = Use::kLongAgo;
      continue;
    }
    const float* record = pages_.At(place);
    if (RecordStep(record) == kFreeStep) continue;
    if (dirty_[place] && IsLiveAt(place))
      outgoing_.insert(outgoing_.end(), record, record + width());
    dirty_[place] = false;
    Free(place);
    --places;
  }
  cold_->Write(number_, outgoing_, width());
  outgoing_.clear();
}

void RowStore::Fill(Place place, const float* record) {
  Preserve(place);
  std::copy_n(record, width(), pages_.At(place));
  // A change was counted when it was made.
  for (Changes& changes : changes_)
    changes.by_place[place] = IsLiveAt(place) && RecordStep(record) >= changes.first_step;
}

std::vector<int64_t> RowStore::Unsure(std::span<const int64_t> ids) const {
  std::vector<Place> places(ids.size());
  pages_.Find(ids, places);
  std::vector<int64_t> unsure;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (places[i] == kNoPlace || !IsLiveAt(places[i])) unsure.push_back(ids[i]);
  }
  return unsure;
}

std::function<Completion()> RowStore::FetchAhead(std::span<const int64_t> ids) {
  if (!cold_) return {};
  std::vector<Place> places(ids.size());
  pages_.Find(ids, places);
  const uint64_t mark = AwaitingFetch(++fetches_);
  std::vector<int64_t> wanted;
  std::vector<Place> targets;
  const std::unique_lock lock = Lock();
  for (const size_t i : Reserve(ids, places)) {
    float* record = pages_.At(places[i]);
    if (RecordStep(record) != AwaitingFetch(0)) continue;  // An earlier fetch will bring it.
    SetRecordHeader(record, ids[i], mark);
    wanted.push_back(ids[i]);
    targets.push_back(places[i]);
  }
  if (wanted.empty()) return {};
  return [store = weak_from_this(), cold = cold_, number = number_, width = width(), mark,
          wanted = std::move(wanted), targets = std::move(targets)]() -> Completion {
    std::vector<float> records(wanted.size() * width);
    cold->Read(number, wanted, records);
    return [store, mark, targets, records = std::move(records)] {
      const std::shared_ptr<RowStore> self = store.lock();
      if (!self) return;
      const std::unique_lock filling = self->Lock();
      for (size_t i = 0; i < targets.size(); ++i) {
        if (RecordStep(self->pages_.At(targets[i])) == mark)
          self->Fill(targets[i], &records[i * self->width()]);
      }
    };
  };
}

}  // namespace pawl
