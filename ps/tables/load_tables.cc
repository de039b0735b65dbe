// Tables::Open and Tables::Load.

#include <algorithm>
#include <new>
#include <ranges>

#include "common/math/vector_ops.h"
#include "common/model/model_spec.h"
#include "common/os/shortage.h"
#include "ps/checkpoint/format/reader.h"
#include "ps/checkpoint/tensors/table_weights.h"
#include "ps/tables/tables.h"

namespace pawl {

namespace {

// The step of a row whose table is no longer frozen. Its life starts again; but max_rows removes
// whole steps, so under that limit the rows must not all get the same.
uint64_t StepOnThaw(const TableLimits& limits, const float* record, uint64_t clock) {
  if (limits.max_rows == 0) return clock;
  if (limits.expire_after == 0) return RecordStep(record);
  const uint64_t lots = std::clamp<uint64_t>(limits.expire_after / 2, 1, kLots);
  return std::max(RecordStep(record), clock - std::min(clock, RowHash()(RecordId(record)) % lots));
}

}  // namespace

class Tables::Loader {
 public:
  Loader(Tables& tables, uint32_t shard, TransferProgress& progress)
      : tables_(tables), plan_(*tables.plan_), shard_(shard), progress_(progress) {}

  // Unless the checkpoint is of the run's `own`, the run starts from it at step 0.
  Status Resume(Storage storage, const Path& checkpoint, bool own) {
    PAWL_ASSIGN_OR_RETURN(CheckpointReader reader,
                          CheckpointReader::OpenManifest(storage, checkpoint));
    const proto::Manifest& manifest = reader.manifest();
    PAWL_RETURN_IF_ERROR(CheckSameTables(manifest.model(), plan_.model));
    const bool same_shards = static_cast<uint32_t>(manifest.shards_size()) == plan_.layout.shards();
    tables_.earlier_steps_ = ClockOf(manifest) - (own ? manifest.step() : 0);
    bool same_records = own && same_shards;
    for (int table = 0; table < plan_.model.tables_size(); ++table) {
      const TensorRule& rule = plan_.table_rules[table];
      const proto::SavedTensor& saved = manifest.tables(table);
      if (!saved.slots().empty() && !rule.frozen && saved.optimizer() != rule.kind) {
        return Status::BadInput(fmt::format("table '{}' was trained by another optimizer in {}",
                                            plan_.model.tables(table).name(), checkpoint.string()));
      }
      same_records = same_records && std::ranges::equal(saved.slots(), rule.slots) &&
                     saved.frozen() == rule.frozen;
    }
    for (int source = 0; source < manifest.shards_size(); ++source) {
      if (same_shards && static_cast<uint32_t>(source) != shard_) continue;
      for (int store = 0; store < std::ssize(tables_.stores_); ++store) {
        PAWL_RETURN_IF_ERROR(ReadStore(reader, source, store, same_records));
      }
      reader.CloseShard(source);
    }
    for (const auto& store : tables_.stores_) store->EndRestore(same_records, ClockOf(manifest));
    if (same_records) {
      tables_.chains_.Resume(manifest.step(), manifest.shards(static_cast<int>(shard_)).rows());
    }
    return {};
  }

  Status Initialize(Storage storage) {
    for (int table = 0; table < plan_.model.tables_size(); ++table) {
      const proto::TableSpec& spec = plan_.model.tables(table);
      if (IsExcludedTable(plan_.job.model(), spec)) continue;
      PAWL_RETURN_IF_ERROR(ReadTableWeights(storage, plan_.job.model().init_from(), spec,
                                            [&](int64_t id, std::span<const float> row) {
                                              if (ShardOfRow(id, plan_.layout.shards()) != shard_)
                                                return Count(row);
                                              if (!AllFinite(row) || !given_.insert(id).second)
                                                return Unfit(table, id);
                                              ids_.push_back(id);
                                              rows_.insert(rows_.end(), row.begin(), row.end());
                                              if (ids_.size() == kRecordsAtOnce)
                                                PAWL_RETURN_IF_ERROR(AddGiven(table));
                                              return Count(row);
                                            }));
      PAWL_RETURN_IF_ERROR(AddGiven(table));
    }
    return {};
  }

 private:
  static constexpr size_t kRecordsAtOnce = 4096;

  Status Unfit(int table, int64_t id) const {
    return Status::BadInput(fmt::format("id {} of table '{}' comes twice, or is not finite", id,
                                        plan_.model.tables(table).name()));
  }

  Status AddGiven(int table) {
    const size_t dim = plan_.model.tables(table).dim();
    Status added;
    tables_.stores_[RowsStore(table)]->Update(ids_, 0, [&](size_t i, float* values, bool is_new) {
      std::copy_n(&rows_[i * dim], dim, values);
      if (!is_new) added = Unfit(table, ids_[i]);
    });
    ids_.clear();
    given_.clear();
    rows_.clear();
    return added;
  }

  Status ReadStore(CheckpointReader& reader, int source, int store, bool same_records) {
    RowStore& target = *tables_.stores_[store];
    // All shards have the same.
    if (target.size() == 0)
      target.Expire(HorizonOf(reader.manifest().shards(source).rows().stores(store)));
    PAWL_ASSIGN_OR_RETURN(RecordCursor cursor, reader.Records(store, source));
    while (true) {
      PAWL_ASSIGN_OR_RETURN(const std::span<const float> record, cursor.Next());
      if (record.empty()) return {};
      PAWL_RETURN_IF_ERROR(Count(record));
      if (ShardOfRow(RecordId(record.data()), plan_.layout.shards()) != shard_) continue;
      const bool as_it_is = same_records || store == CountsStore(store / 2);
      target.Restore(as_it_is ? record : Convert(reader.manifest(), store / 2, record),
                     same_records);
    }
  }

  // A slot that was not saved starts at zero. A row does not age while its table is frozen.
  std::span<const float> Convert(const proto::Manifest& manifest, int table,
                                 std::span<const float> record) {
    const size_t dim = plan_.model.tables(table).dim();
    const auto& saved = manifest.tables(table).slots();
    record_.assign(record.data(), record.data() + kRecordHeader + dim);
    if (manifest.tables(table).frozen() && !plan_.table_rules[table].frozen) {
      SetRecordHeader(record_.data(), RecordId(record.data()),
                      StepOnThaw(plan_.table_limits[table], record.data(), ClockOf(manifest)));
    }
    for (const std::string& slot : plan_.table_rules[table].slots) {
      const size_t width = SlotWidth(slot, dim);
      record_.resize(record_.size() + width);
      size_t at = kRecordHeader + dim;
      for (const std::string& other : saved) {
        if (other == slot) std::copy_n(&record[at], width, &record_[record_.size() - width]);
        at += SlotWidth(other, dim);
      }
    }
    return record_;
  }

  Status Count(std::span<const float> values) {
    if (++records_ % kRecordsAtOnce != 0) return {};
    progress_.bytes += kRecordsAtOnce * values.size_bytes();
    return progress_.cancelled ? Status::Cancelled("the load was abandoned") : tables_.status();
  }

  Tables& tables_;
  const Plan& plan_;
  const uint32_t shard_;
  TransferProgress& progress_;
  uint64_t records_ = 0;
  std::vector<float> record_;
  // Rows of model.init_from that have still to be added.
  std::vector<int64_t> ids_;
  absl::flat_hash_set<int64_t> given_;
  std::vector<float> rows_;
};

Result<std::shared_ptr<Tables>> Tables::Open(Storage storage, std::shared_ptr<const Plan> plan,
                                             uint32_t shard) {
  std::shared_ptr<ColdRows> cold;
  if (plan->has_tables() && plan->job.cluster().has_table_memory()) {
    PAWL_ASSIGN_OR_RETURN(cold, ColdRows::Open(storage.databases, *plan, shard));
  }
  return std::make_shared<Tables>(std::move(plan), std::move(cold));
}

Result<std::shared_ptr<Tables>> Tables::Load(Storage storage, const std::optional<Path>& checkpoint,
                                             std::shared_ptr<const Plan> plan, uint32_t shard,
                                             TransferProgress& progress) {
  const proto::ModelSettings& model = plan->job.model();
  PAWL_ASSIGN_OR_RETURN(std::shared_ptr<Tables> tables, Open(storage, std::move(plan), shard));
  if (tables->stores_.empty()) return tables;
  Loader loader(*tables, shard, progress);
  try {
    Status loaded;
    if (checkpoint) {
      loaded = loader.Resume(storage, *checkpoint, true);
    } else if (model.has_continue_from()) {
      loaded =
          BlameKey("model.continue_from", loader.Resume(storage, model.continue_from(), false));
    } else if (model.has_init_from()) {
      loaded = BlameKey("model.init_from", loader.Initialize(storage));
    }
    PAWL_RETURN_IF_ERROR(tables->status());
    PAWL_RETURN_IF_ERROR(loaded);
    if (tables->cold_) tables->cold_->EndLoading();
  } catch (const std::bad_alloc&) {
    return Status::Failed(fmt::format("it ran out of memory while it loaded rows; {}; {}",
                                      RemedyFor(Shortage::kMemory), tables->DescribeGrowth()));
  }
  return tables;
}

}  // namespace pawl
