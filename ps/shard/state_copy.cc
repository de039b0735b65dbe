#include "ps/shard/state_copy.h"

#include <algorithm>
#include <utility>

namespace pawl {
namespace {

constexpr size_t kFloatsOfRowsInPiece = 1 << 18;
constexpr size_t kPiecesReadAhead = 4;

}  // namespace

CopySource::CopySource(Outbox& outbox, Parameters& parameters) : outbox_(outbox) {
  stores_ = parameters.tables().Copy(
      *pieces_.emplace_back().header.mutable_feed_piece()->mutable_tables());
  const ShardState state = parameters.Snapshot();
  AddArrays(state.parcels, false);
  AddArrays(state.frozen, true);
}

void CopySource::AddArrays(const std::vector<ParcelState>& parcels, bool frozen) {
  for (uint32_t position = 0; position < parcels.size(); ++position) {
    const ParcelState& parcel = parcels[position];
    const auto add = [&](const Buffer& values) -> proto::FeedPiece::Array& {
      auto& array =
          *pieces_.emplace_back(Message{{}, values}).header.mutable_feed_piece()->mutable_array();
      array.set_frozen(frozen);
      array.set_position(position);
      return array;
    };
    add(parcel.weights).mutable_updates()->Add(parcel.updates.begin(), parcel.updates.end());
    for (uint32_t slot = 0; slot < kMaxSlots; ++slot) {
      if (!parcel.slots[slot].empty()) add(parcel.slots[slot]).set_slot(slot);
    }
  }
}

std::optional<Message> CopySource::Next() {
  ReadRows();
  if (pieces_.empty()) return std::nullopt;
  Message piece = std::move(pieces_.front());
  pieces_.pop_front();
  return piece;
}

void CopySource::ReadRows() {
  if (reading_ || store_ == stores_.size() || pieces_.size() >= kPiecesReadAhead) return;
  reading_ = true;
  outbox_.OnDisk(
      kCopyLane,
      [source = stores_[store_], progress = progress_]() -> Result<Buffer> {
        std::vector<float> records;
        PAWL_RETURN_IF_ERROR(source->Next(
            std::max<size_t>(kFloatsOfRowsInPiece / source->width(), 1), records, *progress));
        return Buffer::CopyOf(records);
      },
      [this, progress = progress_](Result<Buffer> records) {
        // The tables tell of a disk that has failed.
        if (progress->cancelled || !records.ok()) return;
        reading_ = false;
        if (records->empty()) return stores_[store_++].reset();
        pieces_.emplace_back(Message{{}, *std::move(records)})
            .header.mutable_feed_piece()
            ->set_store(store_);
      });
}

CopySink::CopySink(const Plan& plan, uint32_t shard, ShardStart room)
    : plan_(plan), shard_(shard), copy_(std::move(room)) {
  copy_.start.state.parcels.resize(plan.layout.ParcelsOf(shard).size());
  copy_.start.state.frozen.resize(plan.frozen_layout.ParcelsOf(shard).size());
  for (const Layout* layout : {&plan.layout, &plan.frozen_layout}) {
    for (const uint32_t parcel : layout->ParcelsOf(shard))
      missing_arrays_ += 1 + plan.SlotsOf(*layout, layout->parcels()[parcel]);
  }
}

bool CopySink::Take(const Message& piece) {
  const proto::FeedPiece& header = piece.header.feed_piece();
  if (header.has_tables()) return copy_.tables->BeginRestore(header.tables());
  if (header.has_store()) return copy_.tables->Restore(header.store(), piece.payload.values());
  return header.has_array() && TakeArray(header.array(), piece.payload);
}

bool CopySink::TakeArray(const proto::FeedPiece::Array& array, const Buffer& payload) {
  const Layout& layout = array.frozen() ? plan_.frozen_layout : plan_.layout;
  ShardState& state = copy_.start.state;
  std::vector<ParcelState>& parcels = array.frozen() ? state.frozen : state.parcels;
  if (array.position() >= parcels.size()) return false;
  const Parcel& parcel = layout.parcels()[layout.ParcelsOf(shard_)[array.position()]];
  if (payload.size() != parcel.size ||
      (array.has_slot() ? array.slot() >= plan_.SlotsOf(layout, parcel)
                        : static_cast<uint32_t>(array.updates_size()) != parcel.chunks)) {
    return false;
  }
  ParcelState& held = parcels[array.position()];
  Buffer& values = array.has_slot() ? held.slots[array.slot()] : held.weights;
  if (!values.empty()) return false;
  values = Buffer::CopyOf(payload.values());
  if (!array.has_slot()) held.updates.assign(array.updates().begin(), array.updates().end());
  --missing_arrays_;
  return true;
}

std::optional<ShardStart> CopySink::Finish(uint64_t step) && {
  if (missing_arrays_ > 0) return std::nullopt;
  copy_.start.state.step = step;
  copy_.tables->EndRestore();
  return std::move(copy_);
}

}  // namespace pawl
