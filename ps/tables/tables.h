#ifndef PAWL_PS_TABLES_TABLES_H_
#define PAWL_PS_TABLES_TABLES_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/model/plan.h"
#include "ps/checkpoint/shard_io/shard_io.h"
#include "ps/tables/chains.h"
#include "ps/tables/row_store.h"
#include "ps/tables/row_sum.h"

namespace pawl {

// Depends on the seed, the table's name and the id alone.
void FillInitialRow(uint64_t run_seed, const proto::TableSpec& table, int64_t id,
                    std::span<float> row);

// One shard's rows of every sparse table. They change only at a commit.
class Tables {
 public:
  // Empty.
  explicit Tables(std::shared_ptr<const Plan> plan);

  // The rows in a checkpoint of this run, or else those of model.init_from. It blocks.
  static Result<std::shared_ptr<Tables>> Load(Storage storage,
                                              const std::optional<Path>& checkpoint,
                                              std::shared_ptr<const Plan> plan, uint32_t shard,
                                              TransferProgress& progress);

  // It outlives this. Until then, one thread does all.
  void UseThreads(ThreadTeam& team) { team_ = &team; }

  // An id without a row gives zeros; or its initial row, if `training` and one more use admits it.
  Buffer Lookup(size_t table, std::span<const int64_t> ids, bool training) const;

  void Apply(const RowSum& sum, const proto::Commit& commit);
  // At every commit, after Apply, and also if the step is skipped.
  void Expire(uint64_t step);

  // Of all records, without their indices.
  uint64_t Bytes() const;
  // For one who is short of memory: that size, the largest table, and how to keep it smaller.
  std::string DescribeGrowth() const;

  RowSnapshot Snapshot(const proto::ShardOrder::Save& save) { return chains_.Begin(save, stores_); }
  void OnWritten(const proto::SavedRows& rows) { chains_.OnWritten(rows); }

 private:
  class Loader;

  uint64_t BytesOfTable(int table) const;
  void Fill(int table, std::span<const int64_t> ids, bool training, std::span<float> rows) const;
  // Counts the uses of the pushed rows, and returns those that have a row or now get one.
  std::vector<const float*> Admit(int table, std::span<const float> pushed, uint64_t step);

  std::shared_ptr<const Plan> plan_;
  std::vector<std::shared_ptr<RowStore>> stores_;
  Chains chains_;
  ThreadTeam* team_ = nullptr;
};

}  // namespace pawl

#endif  // PAWL_PS_TABLES_TABLES_H_
