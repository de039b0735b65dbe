#include "ps/tables/record_pages.h"

#include <glog/logging.h>

#include <bit>

#include "common/os/pages.h"

namespace pawl {
namespace {

constexpr size_t kMostPageFloats = 8 << 20;
constexpr size_t kFloatsInHugePage = 1 << 19;

}  // namespace

RecordPages::RecordPages(size_t width)
    : width_(width), page_shift_(static_cast<int>(std::bit_width(kMostPageFloats / width)) - 1) {}

// Flattened for the reason given at PrefetchRow.
[[gnu::flatten]] void RecordPages::Find(std::span<const int64_t> ids,
                                        std::span<Place> places) const {
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i + kLookAhead < ids.size())
      index_[PartOf(ids[i + kLookAhead])].prefetch(ids[i + kLookAhead]);
    const Index& part = index_[PartOf(ids[i])];
    const auto found = part.find(ids[i]);
    places[i] = found == part.end() ? kNoPlace : found->place;
  }
}

std::pair<Place, bool> RecordPages::Claim(int64_t id) {
  Index& part = index_[PartOf(id)];
  if (const auto found = part.find(id); found != part.end()) return {Place{found->place}, false};
  const Place place = NextPlace();
  part.insert(Entry{id, place});
  SetRecordHeader(At(place), id, kNoStep);
  return {place, true};
}

// The time goes into the first use of pages and into misses in the index, which threads can share.
std::vector<Place> RecordPages::ClaimNew(std::span<const int64_t> ids, ThreadTeam* team) {
  std::vector<Place> places(ids.size());
  std::array<std::vector<Entry>, 1 << kPartBits> entries;
  for (size_t i = 0; i < ids.size(); ++i) {
    places[i] = NextPlace();
    entries[PartOf(ids[i])].push_back({ids[i], places[i]});
  }
  const size_t in_a_run = kFloatsInHugePage / width_ + 1;
  const size_t runs = (ids.size() + in_a_run - 1) / in_a_run;
  const auto work = [&](size_t item) {
    if (item >= runs) return Insert(entries[item - runs], index_[item - runs]);
    for (size_t i = item * in_a_run; i < std::min(ids.size(), (item + 1) * in_a_run); ++i)
      SetRecordHeader(At(places[i]), ids[i], kNoStep);
  };
  const size_t items = runs + index_.size();
  if (team != nullptr && ids.size() > kRowsInRange) {
    team->ForEach(items, work);
  } else {
    for (size_t item = 0; item < items; ++item) work(item);
  }
  return places;
}

[[gnu::flatten]] void RecordPages::Insert(std::span<const Entry> entries, Index& part) {
  for (size_t i = 0; i < entries.size(); ++i) {
    if (i + kLookAhead < entries.size()) part.prefetch(entries[i + kLookAhead]);
    part.insert(entries[i]);
  }
}

void RecordPages::Free(Place place) {
  const int64_t id = RecordId(At(place));
  index_[PartOf(id)].erase(id);
  SetRecordHeader(At(place), id, kFreeStep);
  free_.push_back(place);
}

Place RecordPages::NextPlace() {
  if (!free_.empty()) {
    const Place place = free_.back();
    free_.pop_back();
    return place;
  }
  CHECK_LT(places_ + 1, kNoPlace) << "a table has too many rows for one shard's memory; raise "
                                     "cluster.shards, or set cluster.table_memory";
  if (places_ >> page_shift_ == pages_.size()) {
    const std::span<float> page =
        pages_.emplace_back(MapPages(width_ << page_shift_)).mutable_values();
    // A small table takes only the memory that it touches.
    if (pages_.size() > 1) PreferHugePages(page.data(), page.size_bytes());
  }
  return places_++;
}

}  // namespace pawl
