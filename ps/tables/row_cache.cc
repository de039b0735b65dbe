// What a RowStore does only with cold rows: it keeps those in use in memory.

#include <algorithm>
#include <latch>

#include "ps/tables/row_store.h"

namespace pawl {
namespace {

constexpr int kMostCredit = 3;

// A place whose record is being read has a step between kNoStep and kFreeStep. It tells which
// fetch may fill it, since the record may have come, changed and gone again before that one ends.
uint64_t AwaitingFetch(uint64_t fetch) { return kNoStep + 1 + fetch; }

}  // namespace

// A read of cold records, which threads share out in pieces.
class RowStore::Fetch {
 public:
  Fetch(const RowStore& store, uint64_t its_mark, std::vector<int64_t> ids,
        std::vector<Place> places)
      : mark(its_mark),
        targets(std::move(places)),
        cold_(store.cold_),
        space_(store.number_),
        width_(store.width()),
        ids_(std::move(ids)),
        records_(ids_.size() * width_),
        unread_(static_cast<ptrdiff_t>(pieces())) {}

  size_t pieces() const { return (ids_.size() + kPiece - 1) / kPiece; }
  // Until every piece is some thread's.
  void Read() {
    for (size_t first = 0; (first = kPiece * next_piece_++) < ids_.size(); unread_.count_down()) {
      const size_t count = std::min(kPiece, ids_.size() - first);
      cold_->Read(space_, std::span(ids_).subspan(first, count),
                  std::span(records_).subspan(first * width_, count * width_));
    }
  }
  void Await() { unread_.wait(); }
  const float* Record(size_t i) const { return &records_[i * width_]; }

  const uint64_t mark;
  const std::vector<Place> targets;

 private:
  static constexpr size_t kPiece = 128;

  const std::shared_ptr<ColdRows> cold_;
  const uint32_t space_;
  const size_t width_;
  const std::vector<int64_t> ids_;
  std::vector<float> records_;
  std::atomic<size_t> next_piece_ = 0;
  std::latch unread_;
};

std::vector<size_t> RowStore::Reserve(std::span<const int64_t> ids, std::span<Place> places) {
  size_t lacking = 0;
  for (const Place place : places) {
    if (place == kNoPlace) {
      ++lacking;
    } else {
      uses_[place].pinned = true;
      if (uses_[place].credit == 0) uses_[place].credit = 1;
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
    uses_[places[i]].pinned = false;
  }
  return missing;
}

// Most ids that miss are rare, so a record earns credit only by changing again.
void RowStore::NoteChange(Use& use) {
  use.credit = use.dirty ? std::min(use.credit + 1, kMostCredit) : 0;
  use.dirty = true;
}

// A clock, whose hand takes a credit from each place that it passes, and frees one that has none.
// If all are pinned, the cache grows past its limit.
void RowStore::MakeRoom(size_t places) {
  places -= std::min(places, pages_.free_places());
  places -= cold_->Grant(number_, places, width() * sizeof(float) + RecordPages::kOverheadBytes);
  for (uint64_t visits = (kMostCredit + 1) * uint64_t{pages_.places()}; places > 0 && visits > 0;
       --visits) {
    const Place place = NextVictim();
    Use& use = uses_[place];
    if (use.pinned) continue;
    if (use.credit > 0) {
      --use.credit;
      continue;
    }
    const float* record = pages_.At(place);
    if (RecordStep(record) == kFreeStep) continue;
    if (use.dirty && IsLiveAt(place)) outgoing_.insert(outgoing_.end(), record, record + width());
    use = {};
    Free(place);
    --places;
  }
  cold_->Write(number_, outgoing_, width());
  outgoing_.clear();
}

void RowStore::BringIn(std::span<const int64_t> ids, std::span<Place> places, ThreadTeam* team) {
  const std::unique_lock lock = Lock();
  const std::vector<size_t> missing = Reserve(ids, places);
  const auto step_at = [&](size_t i) { return RecordStep(pages_.At(places[i])); };
  // A fetch that is mostly for these ids is joined, and not repeated.
  for (const std::shared_ptr<Fetch>& fetch : std::vector(ahead_)) {
    const size_t shared = std::ranges::count(missing, fetch->mark, step_at);
    if (2 * shared >= fetch->targets.size()) Finish(fetch, team);
  }

  const uint64_t mark = AwaitingFetch(++fetches_);
  std::vector<int64_t> wanted;
  std::vector<Place> targets;
  for (const size_t i : missing) {
    if (step_at(i) <= kNoStep) continue;
    SetRecordHeader(pages_.At(places[i]), ids[i], mark);
    wanted.push_back(ids[i]);
    targets.push_back(places[i]);
  }
  if (!wanted.empty())
    Finish(std::make_shared<Fetch>(*this, mark, std::move(wanted), std::move(targets)), team);
}

void RowStore::Finish(const std::shared_ptr<Fetch>& fetch, ThreadTeam* team) {
  if (team != nullptr && fetch->pieces() > 1) {
    team->ForEach(std::min(team->size(), fetch->pieces()), [&](size_t) { fetch->Read(); });
  } else {
    fetch->Read();
  }
  fetch->Await();
  for (size_t i = 0; i < fetch->targets.size(); ++i) {
    const Place place = fetch->targets[i];
    if (RecordStep(pages_.At(place)) != fetch->mark) continue;
    Preserve(place);
    std::copy_n(fetch->Record(i), width(), pages_.At(place));
    // A change was counted when it was made.
    for (Changes& changes : changes_)
      changes.by_place[place] =
          IsLiveAt(place) && RecordStep(fetch->Record(i)) >= changes.first_step;
  }
  std::erase(ahead_, fetch);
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
  const auto fetch = ahead_.emplace_back(
      std::make_shared<Fetch>(*this, mark, std::move(wanted), std::move(targets)));
  return [store = weak_from_this(), fetch]() -> Completion {
    fetch->Read();
    return [store, fetch] {
      const std::shared_ptr<RowStore> self = store.lock();
      if (!self || std::ranges::count(self->ahead_, fetch) == 0) return;
      const std::unique_lock filling = self->Lock();
      self->Finish(fetch, nullptr);
    };
  };
}

}  // namespace pawl
