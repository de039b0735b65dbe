#include "ps/tables/cold_rows.h"

#include <algorithm>

#include "ps/checkpoint/format/row_layers.h"
#include "ps/tables/record_pages.h"

namespace pawl {
namespace {

constexpr uint64_t kBufferBytes = 16 << 20;
constexpr uint64_t kLeastIndexBytes = 2 << 20;

}  // namespace

Result<std::shared_ptr<ColdRows>> ColdRows::Open(Databases& databases, const Plan& plan,
                                                 uint32_t shard) {
  const proto::ClusterSettings& cluster = plan.job.cluster();
  const Path folder = Path(cluster.scratch_dir()) / fmt::format("shard-{}", shard);
  const uint64_t indices = cluster.table_memory() / 8;
  // A table's largest file may be there twice, while it is merged, and the others add as much.
  const uint64_t index = std::max(indices / (4 * plan.table_rules.size()), kLeastIndexBytes);
  std::shared_ptr<ColdRows> cold(
      new ColdRows(2 * plan.table_rules.size(), cluster.table_memory() - indices));
  const auto may_forget = [&horizons = cold->horizons_](uint32_t space, const float* record) {
    return space < horizons.size() && !IsLive(record, horizons[space]);
  };
  PAWL_ASSIGN_OR_RETURN(cold->scratch_, databases.CreateScratch(
                                            {folder, kBufferBytes, index, RecordStep, may_forget}));
  return cold;
}

uint64_t ColdRows::Grant(uint32_t store, uint64_t places, uint64_t bytes) {
  if (loading_) return 0;
  const bool counts = static_cast<int>(store) == CountsStore(static_cast<int>(store / 2));
  places = std::min(places, std::min(bytes_left_, counts ? left_for_counts_ : UINT64_MAX) / bytes);
  bytes_left_ -= places * bytes;
  if (counts) left_for_counts_ -= places * bytes;
  return places;
}

Status ColdRows::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

void ColdRows::Note(const Status& outcome) {
  if (outcome.ok()) return;
  const std::lock_guard lock(mutex_);
  if (status_.ok()) status_ = outcome;
}

void ColdRows::Write(uint32_t space, std::span<const float> records, size_t width) {
  std::vector<int64_t> ids;
  ids.reserve(records.size() / width);
  for (size_t at = 0; at < records.size(); at += width) ids.push_back(RecordId(&records[at]));
  Note(scratch_->Write(space, ids, records));
}

void ColdRows::Read(uint32_t space, std::span<const int64_t> ids, std::span<float> records) {
  for (size_t i = 0; i < ids.size(); ++i)
    SetRecordHeader(&records[i * (records.size() / ids.size())], ids[i], kNoStep);
  Note(scratch_->Read(space, ids, records));
}

}  // namespace pawl
