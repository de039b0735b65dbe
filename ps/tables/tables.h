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
  explicit Tables(std::shared_ptr<const Plan> plan, std::shared_ptr<ColdRows> cold = nullptr);

  // Empty, and waiting for rows until EndRestore. It blocks.
  static Result<std::shared_ptr<Tables>> Open(Storage storage, std::shared_ptr<const Plan> plan,
                                              uint32_t shard);
  // The rows in a checkpoint of this run, or else those of model.continue_from or model.init_from.
  // It blocks.
  static Result<std::shared_ptr<Tables>> Load(Storage storage,
                                              const std::optional<Path>& checkpoint,
                                              std::shared_ptr<const Plan> plan, uint32_t shard,
                                              TransferProgress& progress);

  // It outlives this. Until then, one thread does all.
  void UseThreads(ThreadTeam& team) { team_ = &team; }

  // A failure of the disk with the cold rows. What any call gave since then is of no use.
  Status status() const { return cold_ ? cold_->status() : Status(); }

  // Writes the payload of the reply to a lookup that fits the model. An id without a row gives
  // zeros; or its initial row, if the lookup is for training and one more use admits it.
  void Answer(const proto::Lookup& lookup, std::span<const int64_t> ids, std::span<float> payload);
  // Work for another thread that makes a later lookup of these ids quick.
  std::vector<std::function<Completion()>> FetchAhead(const proto::Lookup& lookup,
                                                      std::span<const int64_t> ids);

  // For each table with max_rows, as it would be after this sum's commit.
  std::vector<proto::Census> TakeCensuses(const RowSum& sum, uint64_t step);
  void Apply(const RowSum& sum, const proto::Commit& commit);
  // At every commit, after Apply, and also if the step is skipped.
  void Expire(const proto::Commit& commit);

  void Describe(proto::ShardReport& report) const;
  // Of all records, without their indices.
  uint64_t Bytes() const;
  // For one who is short of memory: that size, the largest table, and how to keep it smaller.
  std::string DescribeGrowth() const;

  RowSnapshot Snapshot(const proto::ShardOrder::Save& save) {
    return chains_.Begin(save, earlier_steps_, stores_);
  }
  void OnWritten(const proto::SavedRows& rows) { chains_.OnWritten(rows); }
  // For a new coordinator, which cannot say what became of its predecessor's saves.
  void ForgetSaves() { chains_.Break(); }

  // For a twin: by store, all records as they are now.
  std::vector<std::shared_ptr<RecordSource>> Copy(proto::FeedPiece::Tables& header);
  // These take such a copy into tables that have just been opened. They return whether it fits.
  bool BeginRestore(const proto::FeedPiece::Tables& header);
  bool Restore(size_t store, std::span<const float> records);
  void EndRestore();

 private:
  class Loader;

  void Lookup(size_t table, std::span<const int64_t> ids, bool training, std::span<float> rows);
  uint64_t BytesOfTable(int table) const;
  // What a commit does with the rows that were pushed for a table.
  struct Admissions {
    std::vector<const float*> rows;  // The pushed ones that have a row, or now get one.
    std::vector<int64_t> waiting;    // The other ids,
    std::vector<uint32_t> counts;    // and their uses so far.
  };
  Admissions Admit(int table, std::span<const float> pushed);
  // The count of each id whose record is null, and 0 for the others.
  std::vector<uint32_t> CountsOf(int table, std::span<const int64_t> ids,
                                 std::span<const float* const> records);
  // The lowest rank that model.expire_after_steps keeps at this step's commit.
  uint64_t ExpiryOf(int table, uint64_t step) const;

  std::shared_ptr<const Plan> plan_;
  std::vector<std::shared_ptr<RowStore>> stores_;
  std::shared_ptr<ColdRows> cold_;
  uint64_t earlier_steps_ = 0;  // Of the runs that this one continues.
  Chains chains_;
  ThreadTeam* team_ = nullptr;
};

}  // namespace pawl

#endif  // PAWL_PS_TABLES_TABLES_H_
