#include "ps/shard/memory_bound.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace pawl {
namespace {

// The program, its libraries and the buffers of a save.
constexpr uint64_t kProgramBytes = 64 << 20;
// What describes a tensor in the plan, in a manifest and in a save's order, and in each worker's
// greeting. These were measured on the coordinator's shard, which needs the most.
constexpr uint64_t kBytesOfTensor = 3500;
constexpr uint64_t kBytesOfTensorForWorker = 600;
constexpr uint64_t kCopiesOfModel = 24;
// Of one worker, that have arrived and wait to be added.
constexpr uint64_t kQueuedParcels = 32;

uint64_t MostBytes(const Plan& plan, uint32_t shard, uint64_t workers) {
  const bool may_publish = plan.job.cluster().transport() != proto::ClusterSettings::TRANSPORT_TCP;
  const uint64_t others = (uint64_t{plan.job.train().slices()} + 1) / 2 + (may_publish ? 1 : 0);
  uint64_t weights = 0;
  uint64_t elements = 0;
  for (const uint32_t index : plan.layout.ParcelsOf(shard)) {
    const Parcel& parcel = plan.layout.parcels()[index];
    weights += parcel.size;
    elements += parcel.size * (2 * (1 + plan.SlotsOf(parcel)) + others + plan.most_kept_sums);
  }
  for (const Extent& extent : plan.frozen_layout.ExtentsOf(shard)) elements += extent.size;
  elements += workers * std::min(weights, kQueuedParcels * plan.parcel_elements);
  return kProgramBytes + elements * sizeof(float) +
         plan.rules.size() * (kBytesOfTensor + workers * kBytesOfTensorForWorker) +
         plan.model.ByteSizeLong() * (kCopiesOfModel + 2 * workers);
}

}  // namespace

std::string DescribeMemoryBound(const Plan& plan, uint32_t shard) {
  const uint32_t workers = std::max(plan.job.cluster().workers(), plan.job.cluster().min_workers());
  return fmt::format("at most {:.0f} MiB with {} worker{}{}{}{}",
                     std::ceil(static_cast<double>(MostBytes(plan, shard, workers)) / 0x1p20),
                     workers, workers == 1 ? "" : "s",
                     plan.has_tables() ? ", besides the rows of its tables" : "",
                     plan.replicated() ? ", plus its part of two copies of the workers' state" : "",
                     plan.has_twins() ? ", plus what its twin has yet to get" : "");
}

}  // namespace pawl
