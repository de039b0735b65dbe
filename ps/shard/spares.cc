#include "ps/shard/spares.h"

#include <memory>
#include <utility>

#include <malloc.h>

namespace pawl {
namespace {

constexpr uint64_t kSmallElements = 1 << 20;

}  // namespace

Spares::Spares(const Plan& plan, uint32_t shard)
    : plan_(plan),
      shard_(shard),
      small_(plan.layout.elements() / plan.layout.shards() < kSmallElements),
      parcels_(plan.layout.ParcelsOf(shard).size()) {}

std::function<void()> Spares::Prepare() {
  // The shards of replicas update nothing.
  if (plan_.replicated() || std::exchange(made_, true)) return {};
  Slab slab = SlabForParcels(plan_, plan_.layout, shard_);
  for (const uint32_t index : plan_.layout.ParcelsOf(shard_)) {
    const Parcel& parcel = plan_.layout.parcels()[index];
    parcels_[parcel.position] = TakeParcel(plan_, plan_.layout, parcel, slab);
  }
  return small_ ? nullptr : slab.Toucher();
}

void Spares::NoteSnapshot(uint64_t step) {
  Prepare();
  // A commit is applied as late as the next one.
  needed_until_ = step + 2;
}

std::function<void()> Spares::Release(uint64_t step) {
  if (small_ || step < needed_until_ || !std::exchange(made_, false)) return {};
  auto parcels = std::make_shared<std::vector<ParcelState>>(parcels_.size());
  parcels->swap(parcels_);
  return [parcels] {
    parcels->clear();
    malloc_trim(0);  // For what the save itself has freed.
  };
}

}  // namespace pawl
