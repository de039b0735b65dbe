#include "ps/checkpoint/format/row_layers.h"

#include <algorithm>
#include <numeric>

#include "common/base/bytes.h"
#include "common/math/vector_ops.h"
#include "common/model/rows.h"
#include "ps/checkpoint/format/names.h"

namespace pawl {
namespace {

// Part of the format.
uint64_t RecordsInBlock(size_t width) { return std::max<uint64_t>(1, (1 << 18) / width); }

std::string BlockKey(int store, int block) { return fmt::format("{:08}/{:010}", store, block); }

Status CheckFinite(const Plan& plan, int store, size_t width, std::span<const float> records) {
  for (size_t at = 0; store == RowsStore(store / 2) && at < records.size(); at += width) {
    if (AllFinite(records.subspan(at + kRecordHeader, width - kRecordHeader))) continue;
    return Status::BadInput(fmt::format("table '{}' has NaN or infinity in the row of id {}",
                                        plan.model.tables(store / 2).name(),
                                        RecordId(&records[at])));
  }
  return {};
}

}  // namespace

size_t RecordWidth(const proto::Manifest& manifest, int store) {
  const int table = store / 2;
  if (store == CountsStore(table)) return kRecordHeader + 1;
  return RowRecordWidth(manifest.model().tables(table).dim(), manifest.tables(table).slots());
}

StoreTotals TotalsOf(const proto::Manifest& manifest, int store) {
  StoreTotals totals;
  for (const proto::SavedShard& shard : manifest.shards()) {
    const proto::SavedStore& saved = shard.rows().stores(store);
    totals.records += saved.records();
    totals.hashes += HashSum{saved.hash_low(), saved.hash_high()};
  }
  return totals;
}

std::vector<proto::TableSize> TableSizesOf(const proto::Manifest& manifest) {
  std::vector<proto::TableSize> sizes(manifest.tables_size());
  for (int table = 0; table < manifest.tables_size(); ++table) {
    const auto bytes = [&](int store) {
      return TotalsOf(manifest, store).records * RecordWidth(manifest, store) * sizeof(float);
    };
    sizes[table].set_name(manifest.model().tables(table).name());
    sizes[table].set_rows(TotalsOf(manifest, RowsStore(table)).records);
    sizes[table].set_bytes(bytes(RowsStore(table)) + bytes(CountsStore(table)));
  }
  return sizes;
}

Status CheckSavedRows(const proto::Manifest& manifest) {
  const int stores = 2 * manifest.model().tables_size();
  for (int shard = 0; shard < manifest.shards_size(); ++shard) {
    const proto::SavedRows& rows = manifest.shards(shard).rows();
    bool fits = rows.stores_size() == stores;
    for (int i = 0; fits && i < rows.layers_size(); ++i) {
      const proto::SavedLayer& layer = rows.layers(i);
      fits = layer.stores_size() == stores && layer.step() <= manifest.step() &&
             (i == 0 || rows.layers(i - 1).step() < layer.step());
      for (int store = 0; fits && store < stores; ++store) {
        const uint64_t full = RecordsInBlock(RecordWidth(manifest, store));
        const uint64_t records = layer.stores(store).records();
        fits = records / full + (records % full != 0 ? 1 : 0) ==
               static_cast<uint64_t>(layer.stores(store).block_hashes_size());
      }
    }
    if (!fits) return Status::Damaged(fmt::format("shard {}'s tables are malformed", shard));
  }
  return {};
}

Result<proto::SavedRows> SaveRows(Storage storage, const Path& save_folder, const Plan& plan,
                                  uint32_t shard, const RowSnapshot& snapshot,
                                  TransferProgress& progress) {
  proto::SavedRows rows = snapshot.rows;
  const Path parent = save_folder.parent_path() / StepName(snapshot.parent_step);
  for (const proto::SavedLayer& layer : snapshot.below) {
    const std::string name = LayerName(shard, layer.step());
    PAWL_RETURN_IF_ERROR(LinkDatabase(storage.files, parent / name, save_folder / name,
                                      layer.database(), progress.bytes));
    *rows.add_layers() = layer;
  }

  proto::SavedLayer layer;
  layer.set_step(snapshot.step);
  std::unique_ptr<DatabaseWriter> writer;
  std::vector<float> block;
  for (int store = 0; store < std::ssize(snapshot.changes); ++store) {
    RecordSource& source = *snapshot.changes[store];
    proto::SavedLayer::Store& saved = *layer.add_stores();
    const size_t width = source.width();
    while (true) {
      PAWL_RETURN_IF_ERROR(source.Next(RecordsInBlock(width), block, progress));
      if (block.empty() || progress.cancelled) break;
      PAWL_RETURN_IF_ERROR(CheckFinite(plan, store, width, block));
      if (!writer) {
        PAWL_ASSIGN_OR_RETURN(
            writer, storage.databases.Create(save_folder / LayerName(shard, snapshot.step)));
      }
      PAWL_RETURN_IF_ERROR(writer->Add(BlockKey(store, saved.block_hashes_size()), block));
      saved.add_block_hashes(Hash(BytesOf(block)));
      saved.set_records(saved.records() + block.size() / width);
      progress.bytes += block.size() * sizeof(float);
    }
  }
  if (progress.cancelled) return Status::Cancelled("the save was abandoned");
  if (!writer) return rows;
  PAWL_ASSIGN_OR_RETURN(const std::vector<proto::SavedFile> files, writer->Finish(progress));
  layer.mutable_database()->mutable_files()->Add(files.begin(), files.end());
  *rows.add_layers() = std::move(layer);
  return rows;
}

RecordCursor::RecordCursor(int store, size_t width, std::vector<Layer> layers)
    : store_(store), width_(width), behind_(layers.size()) {
  for (Layer& layer : layers) positions_.push_back({std::move(layer)});
  std::iota(behind_.begin(), behind_.end(), 0);
}

Result<std::span<const float>> RecordCursor::Next() {
  while (true) {
    for (const size_t layer : behind_) PAWL_RETURN_IF_ERROR(Advance(layer));
    behind_.clear();
    if (heap_.empty()) return std::span<const float>();
    for (const int64_t id = heap_.front().first; !heap_.empty() && heap_.front().first == id;) {
      std::ranges::pop_heap(heap_, std::greater());
      behind_.push_back(-heap_.back().second);
      heap_.pop_back();
    }
    const Position& newest = positions_[behind_.front()];
    const std::span<const float> record = std::span(newest.block).subspan(newest.offset, width_);
    if (RankOf(record.data()) >= newest.layer.horizon) return record;
  }
}

Status RecordCursor::Advance(size_t layer) {
  Position& position = positions_[layer];
  position.offset += width_;
  if (position.offset >= position.block.size()) {
    const proto::SavedLayer::Store& saved = *position.layer.saved;
    if (position.next_block == saved.block_hashes_size()) return {};
    const int index = position.next_block++;
    const uint64_t full = RecordsInBlock(width_);
    position.block.resize(std::min(full, saved.records() - index * full) * width_);
    position.offset = 0;
    PAWL_RETURN_IF_ERROR(position.layer.database->Read(BlockKey(store_, index), position.block));
    if (Hash(BytesOf(position.block)) != saved.block_hashes(index)) {
      return Status::Damaged(position.layer.folder.string() +
                             " is damaged: a checksum does not match");
    }
  }
  heap_.emplace_back(RecordId(&position.block[position.offset]), -static_cast<int64_t>(layer));
  std::ranges::push_heap(heap_, std::greater());
  return {};
}

}  // namespace pawl
