#ifndef PAWL_PS_TABLES_FROZEN_STORE_H_
#define PAWL_PS_TABLES_FROZEN_STORE_H_

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <vector>

#include "ps/tables/row_store.h"

namespace pawl {

// A snapshot of a store, for a save on another thread.
class RowStore::Frozen final : public RecordSource {
 public:
  // Of the places that are `wanted`, and of the cold records from step `since` on.
  Frozen(std::shared_ptr<RowStore> store, std::vector<bool> wanted, uint64_t since);
  ~Frozen() override;

  size_t width() const override { return store_->width(); }
  Status Next(size_t most, std::vector<float>& records, TransferProgress& progress) override;

  uint64_t horizon() const { return horizon_; }
  // With the store's mutex held, before the place changes.
  void Preserve(Place place);

 private:
  struct [[gnu::packed]] Entry {
    int64_t id;
    Place place;
  };

  // With the mutex held. It is valid until the next call.
  const float* Record(Place place);
  void Order(TransferProgress& progress);
  static void Sort(std::span<Entry> entries, TransferProgress& progress);
  // Replaces `records` with up to `most` more of those that were in memory.
  void NextWarm(size_t most, std::vector<float>& records);
  Status NextCold(TransferProgress& progress);

  const std::shared_ptr<RowStore> store_;
  const uint64_t horizon_;
  const uint64_t since_;
  std::vector<bool> unread_;  // By place.
  absl::flat_hash_map<Place, std::vector<float>> preserved_;
  bool ordered_ = false;
  std::vector<Entry> order_;
  size_t next_ = 0;

  // With cold rows. Under a limit on memory, most copies go to a spare space, by place.
  uint32_t number_ = 0;  // No other snapshot of the store has it.
  std::vector<bool> spilled_;
  std::vector<float> read_back_;
  std::unique_ptr<Scratch::Cursor> cursor_;
  std::span<const float> cold_;  // Its next record.
  std::vector<float> warm_;
  size_t warm_taken_ = 0;
};

}  // namespace pawl

#endif  // PAWL_PS_TABLES_FROZEN_STORE_H_
