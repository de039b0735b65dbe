#ifndef PAWL_PS_TABLES_COLD_ROWS_H_
#define PAWL_PS_TABLES_COLD_ROWS_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "common/model/plan.h"
#include "ps/checkpoint/store/database.h"

namespace pawl {

// What a shard's stores share under cluster.table_memory: that memory, and the disk for the
// records that do not fit in it. Each store has the space of its number there.
class ColdRows {
 public:
  // The shard has a folder of its own in cluster.scratch_dir, which must be the run's alone.
  static Result<std::shared_ptr<ColdRows>> Open(Databases& databases, const Plan& plan,
                                                uint32_t shard);

  // Grants a store up to `places` of `bytes` each, for good. Stores thus share the memory by their
  // use of it, and so nothing is granted while they load.
  uint64_t Grant(uint32_t store, uint64_t places, uint64_t bytes);
  void EndLoading() { loading_ = false; }

  // The rest is thread-safe. After a failure of the disk no record can be trusted.
  Status status() const;
  void Write(uint32_t space, std::span<const float> records, size_t width);
  // Fills `records` (ids, width). An id that has none gets kNoStep.
  void Read(uint32_t space, std::span<const int64_t> ids, std::span<float> records);
  // The store's records below this rank will not be read again.
  void Forget(uint32_t store, uint64_t horizon) { horizons_[store] = horizon; }
  // A space that is no store's, for the snapshot with this number.
  uint32_t SpareSpace(uint32_t store, uint32_t number) const {
    return static_cast<uint32_t>(horizons_.size()) * (1 + number) + store;
  }
  Scratch& scratch() { return *scratch_; }
  void Note(const Status& outcome);

 private:
  ColdRows(size_t stores, uint64_t bytes)
      : horizons_(stores), bytes_left_(bytes), left_for_counts_(bytes / 4) {}

  std::vector<std::atomic<uint64_t>> horizons_;
  bool loading_ = true;
  uint64_t bytes_left_;
  uint64_t left_for_counts_;  // At first every id is counted, and few have rows.
  mutable std::mutex mutex_;
  Status status_;
  std::unique_ptr<Scratch> scratch_;  // Last, since its threads read the horizons.
};

}  // namespace pawl

#endif  // PAWL_PS_TABLES_COLD_ROWS_H_
