#include "ps/checkpoint/shard_io/shard_state.h"

namespace pawl {

Slab SlabForParcels(const Plan& plan, const Layout& layout, uint32_t shard) {
  std::vector<size_t> sizes;
  for (const uint32_t index : layout.ParcelsOf(shard)) {
    const Parcel& parcel = layout.parcels()[index];
    sizes.insert(sizes.end(), 1 + plan.SlotsOf(layout, parcel), parcel.size);
  }
  return Slab(sizes);
}

ParcelState TakeParcel(const Plan& plan, const Layout& layout, const Parcel& parcel, Slab& slab) {
  ParcelState state = {slab.Take()};
  for (Buffer& slot : std::span(state.slots).first(plan.SlotsOf(layout, parcel)))
    slot = slab.Take();
  return state;
}

}  // namespace pawl
