#include "worker/client/pulled_sum.h"

#include <algorithm>

#include "common/model/narrowing.h"

namespace pawl {

bool PulledSum::Take(const Parcel& parcel, const proto::Weights& header, const Buffer& payload) {
  if (!NotePresent(parcel, header)) return payload.empty();
  return Narrowing::OfPull(plan_, header.step())
      .UnpackInto(parcel, payload.values(), memory_.weights());
}

Result<bool> PulledSum::Copy(uint32_t shard, std::span<const uint32_t> parcels,
                             const proto::Weights& header) {
  std::optional<StampedSegment>& shared = shared_[shard];
  if (!shared) {
    PAWL_ASSIGN_OR_RETURN(shared, StampedSegment::Open(header.segment(), plan_.layout.elements()));
  }
  if (!shared->Has(header.step())) return false;
  for (const uint32_t index : parcels) {
    const Parcel& parcel = plan_.layout.parcels()[index];
    if (!NotePresent(parcel, header)) continue;
    CopyPart(parcel.In({}, shared->values()), parcel.In({}, memory_.weights()),
             memory_.weights().size());
  }
  return shared->Has(header.step());
}

bool PulledSum::NotePresent(const Parcel& parcel, const proto::Weights& header) {
  bool any = false;
  for (uint32_t chunk = parcel.first_chunk; chunk < parcel.first_chunk + parcel.chunks; ++chunk) {
    const bool present = !std::ranges::binary_search(header.absent_chunks(), chunk);
    present_[plan_.layout.chunks()[chunk].tensor] = present;
    any = any || present;
  }
  return any;
}

}  // namespace pawl
