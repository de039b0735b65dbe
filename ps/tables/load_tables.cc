// Tables::Load.

#include <algorithm>
#include <new>

#include "common/math/vector_ops.h"
#include "common/model/model_spec.h"
#include "common/os/shortage.h"
#include "ps/checkpoint/format/reader.h"
#include "ps/checkpoint/tensors/table_weights.h"
#include "ps/tables/tables.h"

namespace pawl {

class Tables::Loader {
 public:
  Loader(Tables& tables, uint32_t shard, TransferProgress& progress)
      : tables_(tables), plan_(*tables.plan_), shard_(shard), progress_(progress) {}

  Status Resume(Storage storage, const Path& checkpoint) {
    PAWL_ASSIGN_OR_RETURN(CheckpointReader reader,
                          CheckpointReader::OpenManifest(storage, checkpoint));
    const proto::Manifest& manifest = reader.manifest();
    PAWL_RETURN_IF_ERROR(CheckSameTables(manifest.model(), plan_.model));
    const bool same_shards = static_cast<uint32_t>(manifest.shards_size()) == plan_.layout.shards();
    bool same_records = same_shards;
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
    if (same_records) {
      tables_.chains_.Resume(manifest.step(), manifest.shards(static_cast<int>(shard_)).rows());
    }
    return {};
  }

  Status Initialize(Storage storage) {
    for (int table = 0; table < plan_.model.tables_size(); ++table) {
      const proto::TableSpec& spec = plan_.model.tables(table);
      if (IsExcludedTable(plan_.job.model(), spec)) continue;
      record_.assign(kRecordHeader + spec.dim() * (1 + plan_.table_rules[table].slots.size()), 0);
      PAWL_RETURN_IF_ERROR(ReadTableWeights(
          storage, plan_.job.model().init_from(), spec,
          [&](int64_t id, std::span<const float> row) {
            if (ShardOfRow(id, plan_.layout.shards()) != shard_) return Count(row);
            RowStore& store = *tables_.stores_[RowsStore(table)];
            store.Find({&id, 1}, found_);
            if (found_[0] != nullptr || !AllFinite(row)) {
              return Status::BadInput(fmt::format(
                  "id {} of table '{}' comes twice, or is not finite", id, spec.name()));
            }
            SetRecordHeader(record_.data(), id, 0);
            std::ranges::copy(row, &record_[kRecordHeader]);
            store.Restore(record_, false);
            return Count(row);
          }));
    }
    return {};
  }

 private:
  Status ReadStore(CheckpointReader& reader, int source, int store, bool same_records) {
    RowStore& target = *tables_.stores_[store];
    target.SetOldestStep(reader.manifest().shards(source).rows().stores(store).oldest_step());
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
      SetRecordHeader(record_.data(), RecordId(record.data()), manifest.step());
    }
    for (const std::string& slot : plan_.table_rules[table].slots) {
      const auto found = std::ranges::find(saved, slot);
      record_.resize(record_.size() + dim);
      if (found == saved.end()) continue;
      std::copy_n(&record[kRecordHeader + (1 + (found - saved.begin())) * dim], dim,
                  &record_[record_.size() - dim]);
    }
    return record_;
  }

  Status Count(std::span<const float> values) {
    if (++records_ % 4096 != 0) return {};
    progress_.bytes += 4096 * values.size_bytes();
    return progress_.cancelled ? Status::Cancelled("the load was abandoned") : Status();
  }

  Tables& tables_;
  const Plan& plan_;
  const uint32_t shard_;
  TransferProgress& progress_;
  uint64_t records_ = 0;
  std::vector<float> record_;
  std::vector<const float*> found_;
};

Result<std::shared_ptr<Tables>> Tables::Load(Storage storage, const std::optional<Path>& checkpoint,
                                             std::shared_ptr<const Plan> plan, uint32_t shard,
                                             TransferProgress& progress) {
  const bool given = plan->job.model().has_init_from();
  auto tables = std::make_shared<Tables>(std::move(plan));
  if (tables->stores_.empty()) return tables;
  Loader loader(*tables, shard, progress);
  try {
    if (checkpoint) {
      PAWL_RETURN_IF_ERROR(loader.Resume(storage, *checkpoint));
    } else if (const Status status = given ? loader.Initialize(storage) : Status(); !status.ok()) {
      if (status.code() == Status::Code::kCancelled) return status;
      return Status::BadInput("model.init_from: " + status.message());
    }
  } catch (const std::bad_alloc&) {
    return Status::Failed(fmt::format("it ran out of memory while it loaded rows; {}; {}",
                                      RemedyFor(Shortage::kMemory), tables->DescribeGrowth()));
  }
  return tables;
}

}  // namespace pawl
