#include "ps/tables/tables.h"

#include <algorithm>

#include "common/os/shortage.h"
#include "ps/optimizer/optimizer.h"

namespace pawl {
namespace {

// Keeps rows apart from other uses of run.seed. It spells "rows".
constexpr uint64_t kInitialRowsStream = 0x726f7773;

uint64_t TableSeed(uint64_t run_seed, const proto::TableSpec& table) {
  return DeriveSeed(DeriveSeed(run_seed, kInitialRowsStream), HashSum::Of(table.name()).low);
}

void FillRow(uint64_t table_seed, double scale, int64_t id, std::span<float> row) {
  Random random(DeriveSeed(table_seed, static_cast<uint64_t>(id)));
  for (float& value : row) value = static_cast<float>((2 * random.Uniform() - 1) * scale + 0.0);
}

uint64_t CountIn(const float* record) {
  return record == nullptr ? 0 : LoadNumber<uint32_t>(record + kRecordHeader);
}

std::vector<int64_t> IdsOf(const std::vector<const float*>& rows) {
  std::vector<int64_t> ids(rows.size());
  std::ranges::transform(rows, ids.begin(), RecordId);
  return ids;
}

}  // namespace

void FillInitialRow(uint64_t run_seed, const proto::TableSpec& table, int64_t id,
                    std::span<float> row) {
  FillRow(TableSeed(run_seed, table), table.init_scale(), id, row);
}

Tables::Tables(std::shared_ptr<const Plan> plan)
    : plan_(std::move(plan)), chains_(plan_->job.checkpoint().keep()) {
  for (int table = 0; table < plan_->model.tables_size(); ++table) {
    const TensorRule& rule = plan_->table_rules[table];
    const uint64_t expire_after = rule.frozen ? 0 : plan_->job.model().expire_after_steps();
    const size_t values = plan_->model.tables(table).dim() * (1 + rule.slots.size());
    stores_.push_back(std::make_shared<RowStore>(kRecordHeader + values, expire_after));
    stores_.push_back(std::make_shared<RowStore>(kRecordHeader + 1, expire_after));
  }
}

Buffer Tables::Lookup(size_t table, std::span<const int64_t> ids, bool training) const {
  const size_t dim = plan_->model.tables(static_cast<int>(table)).dim();
  Buffer rows = Buffer::Allocate(ids.size() * dim);
  ForRanges(team_, ids.size(), [&](size_t begin, size_t end) {
    Fill(static_cast<int>(table), ids.subspan(begin, end - begin), training,
         rows.mutable_values().subspan(begin * dim));
  });
  return rows;
}

void Tables::Fill(int table, std::span<const int64_t> ids, bool training,
                  std::span<float> rows) const {
  const proto::TableSpec& spec = plan_->model.tables(table);
  const uint64_t seed = TableSeed(plan_->job.run().seed(), spec);
  const uint64_t min_count = plan_->job.model().min_count();
  const bool may_admit = training && !plan_->table_rules[table].frozen;
  std::vector<const float*> records;
  std::vector<const float*> counts;
  stores_[RowsStore(table)]->Find(ids, records);
  if (may_admit && min_count > 1) stores_[CountsStore(table)]->Find(ids, counts);

  constexpr size_t kAhead = 16;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i + kAhead < ids.size() && records[i + kAhead] != nullptr) {
      __builtin_prefetch(records[i + kAhead] + kRecordHeader);
      __builtin_prefetch(records[i + kAhead] + kRecordHeader + spec.dim() - 1);
    }
    const std::span<float> row = rows.subspan(i * spec.dim(), spec.dim());
    if (records[i] != nullptr) {
      std::copy_n(records[i] + kRecordHeader, row.size(), row.begin());
    } else if (may_admit && (min_count <= 1 || CountIn(counts[i]) + 1 >= min_count)) {
      FillRow(seed, spec.init_scale(), ids[i], row);
    } else {
      std::ranges::fill(row, 0.0F);
    }
  }
}

void Tables::Apply(const RowSum& sum, const proto::Commit& commit) {
  for (int table = 0; table < plan_->model.tables_size(); ++table) {
    const TensorRule& rule = plan_->table_rules[table];
    if (rule.frozen) continue;
    const proto::TableSpec& spec = plan_->model.tables(table);
    const size_t dim = spec.dim();
    const uint64_t seed = TableSeed(plan_->job.run().seed(), spec);
    const double clip = ClipOf(commit, plan_->model.tensors_size() + table);
    const Updater updater(plan_->job.optimizer(), rule, {commit.lr(), clip, commit.step(), true});
    const std::vector<const float*> rows = Admit(table, sum.Total(table), commit.step());
    const std::vector<int64_t> ids = IdsOf(rows);
    stores_[RowsStore(table)]->Update(
        ids, commit.step(),
        [&](size_t i, float* values, bool is_new) {
          if (is_new) FillRow(seed, spec.init_scale(), ids[i], {values, dim});
          ChunkArrays<float> to = {values};
          for (size_t slot = 0; slot < rule.slots.size(); ++slot)
            to.slots[slot] = values + (1 + slot) * dim;
          updater.Run({{{rows[i] + kPushedRowHeader, dim}}},
                      {to.weights, {to.slots[0], to.slots[1]}}, to);
        },
        team_);
  }
}

void Tables::Expire(uint64_t step) {
  for (const auto& store : stores_) store->Expire(step);
}

uint64_t Tables::BytesOfTable(int table) const {
  return stores_[RowsStore(table)]->bytes() + stores_[CountsStore(table)]->bytes();
}

uint64_t Tables::Bytes() const {
  uint64_t bytes = 0;
  for (const auto& store : stores_) bytes += store->bytes();
  return bytes;
}

std::string Tables::DescribeGrowth() const {
  int largest = 0;
  for (int table = 1; table < plan_->model.tables_size(); ++table) {
    if (BytesOfTable(table) > BytesOfTable(largest)) largest = table;
  }
  return fmt::format(
      "{}{:.1f} MiB, and the largest, '{}', has {} rows here (model.min_count and "
      "model.expire_after_steps keep a table smaller)",
      kTableGrowthWords, static_cast<double>(Bytes()) / 0x1p20, plan_->model.tables(largest).name(),
      stores_[RowsStore(largest)]->size());
}

// An admitted id keeps its count, which is older than its row and so never outlives it.
std::vector<const float*> Tables::Admit(int table, std::span<const float> pushed, uint64_t step) {
  std::vector<const float*> rows;
  const size_t width = kPushedRowHeader + plan_->model.tables(table).dim();
  for (size_t at = 0; at < pushed.size(); at += width) rows.push_back(&pushed[at]);
  const uint64_t min_count = plan_->job.model().min_count();
  if (min_count <= 1) return rows;

  const std::vector<int64_t> ids = IdsOf(rows);
  std::vector<const float*> records;
  std::vector<const float*> counts;
  stores_[RowsStore(table)]->Find(ids, records);
  stores_[CountsStore(table)]->Find(ids, counts);
  std::vector<const float*> admitted;
  std::vector<int64_t> waiting;
  std::vector<uint32_t> new_counts;
  for (size_t i = 0; i < rows.size(); ++i) {
    const uint64_t count = CountIn(counts[i]) + PushedUses(rows[i]);
    if (records[i] != nullptr || count >= min_count) {
      admitted.push_back(rows[i]);
    } else {
      waiting.push_back(ids[i]);
      new_counts.push_back(static_cast<uint32_t>(count));
    }
  }
  stores_[CountsStore(table)]->Update(waiting, step, [&](size_t i, float* count, bool /*is_new*/) {
    StoreNumber(new_counts[i], count);
  });
  return admitted;
}

}  // namespace pawl
