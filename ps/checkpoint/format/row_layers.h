#ifndef PAWL_PS_CHECKPOINT_FORMAT_ROW_LAYERS_H_
#define PAWL_PS_CHECKPOINT_FORMAT_ROW_LAYERS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "common/base/hash.h"
#include "common/model/plan.h"
#include "common/model/rows.h"
#include "proto/checkpoint.pb.h"
#include "proto/events.pb.h"
#include "ps/checkpoint/store/database.h"

// Sparse tables on disk. Each table has two stores of records (common/model/rows.h): its rows, and
// the counts of ids that are on their way to one. A shard saves them as layers. A layer is a
// database with the records that changed since the layer below, by ascending id, in blocks of about
// 1 MiB.
namespace pawl {

using Layers = google::protobuf::RepeatedPtrField<proto::SavedLayer>;

inline int RowsStore(int table) { return 2 * table; }
inline int CountsStore(int table) { return 2 * table + 1; }

// The floats in one of the store's records.
size_t RecordWidth(const proto::Manifest& manifest, int store);

// The lowest rank of a live record.
inline uint64_t HorizonOf(const proto::SavedStore& store) {
  return store.oldest_step() > 0 ? FirstRankOf(store.oldest_step()) : store.oldest_lot();
}

// The step that a table's next commit writes into records.
inline uint64_t ClockOf(const proto::Manifest& manifest) {
  return manifest.step() + manifest.shards(0).rows().earlier_steps();
}

// Of all shards' records.
struct StoreTotals {
  bool operator==(const StoreTotals&) const = default;

  uint64_t records = 0;
  HashSum hashes;
};
StoreTotals TotalsOf(const proto::Manifest& manifest, int store);

std::vector<proto::TableSize> TableSizesOf(const proto::Manifest& manifest);

// kDamaged unless the manifest's tables, stores and layers fit each other.
Status CheckSavedRows(const proto::Manifest& manifest);

// The records of one store that a layer is to hold, as they were at one step.
class RecordSource {
 public:
  virtual ~RecordSource() = default;

  virtual size_t width() const = 0;
  // Replaces `records` with up to `most` more, by ascending id. It leaves none at the end.
  virtual Status Next(size_t most, std::vector<float>& records, TransferProgress& progress) = 0;
};

// One shard's tables at one step.
struct RowSnapshot {
  uint64_t step = 0;
  std::vector<std::shared_ptr<RecordSource>> changes;  // By store.
  uint64_t parent_step = 0;                            // Of the checkpoint that has `below`.
  Layers below;
  proto::SavedRows rows;  // All but its layers.
};

// Links the layers below into `save_folder`, and writes the new one.
Result<proto::SavedRows> SaveRows(Storage storage, const Path& save_folder, const Plan& plan,
                                  uint32_t shard, const RowSnapshot& snapshot,
                                  TransferProgress& progress);

// Reads a store's live records by ascending id, a block of each layer at a time, and checks the
// hash of each block.
class RecordCursor {
 public:
  struct Layer {
    DatabaseReader* database = nullptr;
    const proto::SavedLayer::Store* saved = nullptr;
    Path folder;
    uint64_t horizon = 0;
  };

  // A later layer hides an earlier one's record. What they point to outlives the cursor.
  RecordCursor(int store, size_t width, std::vector<Layer> layers);

  // Empty at the end. It is valid until the next call.
  Result<std::span<const float>> Next();

 private:
  struct Position {
    Layer layer;
    std::vector<float> block;
    size_t offset = 0;
    int next_block = 0;
  };

  // Moves a layer to its next record, and puts it in the heap if it has one.
  Status Advance(size_t layer);

  int store_;
  size_t width_;
  std::vector<Position> positions_;
  std::vector<std::pair<int64_t, int64_t>> heap_;  // An id and minus its layer; the least first.
  std::vector<size_t> behind_;                     // Layers whose record has been used.
};

}  // namespace pawl

#endif  // PAWL_PS_CHECKPOINT_FORMAT_ROW_LAYERS_H_
