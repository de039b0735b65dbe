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
  if (scale == 0) return void(std::ranges::fill(row, 0.0F));
  Random random(DeriveSeed(table_seed, static_cast<uint64_t>(id)));
  for (float& value : row) value = static_cast<float>((2 * random.Uniform() - 1) * scale + 0.0);
}

std::vector<int64_t> IdsOf(const std::vector<const float*>& rows) {
  std::vector<int64_t> ids(rows.size());
  std::ranges::transform(rows, ids.begin(), RecordId);
  return ids;
}

// Calls `visit` with each table of a lookup and its ids, in the order of the reply.
void ForEachTable(const proto::Lookup& lookup, std::span<const int64_t> ids,
                  const std::function<void(int, std::span<const int64_t>)>& visit) {
  for (const proto::Lookup::Part& part : lookup.parts()) {
    for (const uint32_t table : part.tables())
      visit(static_cast<int>(table), ids.first(part.ids()));
    ids = ids.subspan(part.ids());
  }
}

}  // namespace

void FillInitialRow(uint64_t run_seed, const proto::TableSpec& table, int64_t id,
                    std::span<float> row) {
  FillRow(TableSeed(run_seed, table), table.init_scale(), id, row);
}

Tables::Tables(std::shared_ptr<const Plan> plan, std::shared_ptr<ColdRows> cold)
    : plan_(std::move(plan)), cold_(std::move(cold)), chains_(plan_->job.checkpoint().keep()) {
  for (int table = 0; table < plan_->model.tables_size(); ++table) {
    const size_t row =
        RowRecordWidth(plan_->model.tables(table).dim(), plan_->table_rules[table].slots);
    for (const size_t width : {row, kRecordHeader + 1}) {
      stores_.push_back(std::make_shared<RowStore>(stores_.size(), width,
                                                   plan_->table_limits[table].AgesRows(), cold_));
    }
  }
}

void Tables::Answer(const proto::Lookup& lookup, std::span<const int64_t> ids,
                    std::span<float> payload) {
  Buffer wide;
  if (plan_->NarrowsRows()) wide = Buffer::Allocate(*plan_->ValuesWanted(lookup, ids.size()));
  std::span<float> rest = plan_->NarrowsRows() ? wide.mutable_values() : payload;
  ForEachTable(lookup, ids, [&](int table, std::span<const int64_t> its_ids) {
    Lookup(table, its_ids, lookup.training(), rest);
    rest = rest.subspan(its_ids.size() * plan_->model.tables(table).dim());
  });
  if (plan_->NarrowsRows()) PackBf16({wide.values()}, payload);
}

void Tables::Lookup(size_t table, std::span<const int64_t> ids, bool training,
                    std::span<float> rows) {
  const auto index = static_cast<int>(table);
  const proto::TableSpec& spec = plan_->model.tables(index);
  const size_t dim = spec.dim();
  const uint64_t seed = TableSeed(plan_->job.run().seed(), spec);
  const uint64_t min_count = plan_->table_limits[table].min_count;
  const bool may_admit = training && !plan_->table_rules[table].frozen;
  const std::vector<const float*> records = stores_[RowsStore(index)]->Find(ids, team_);
  std::vector<uint32_t> counts;
  if (may_admit && min_count > 1) counts = CountsOf(index, ids, records);

  ForRanges(team_, ids.size(), [&](size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) {
      if (i + kLookAhead < end && records[i + kLookAhead] != nullptr)
        PrefetchRow(records[i + kLookAhead] + kRecordHeader, dim);
      const std::span<float> row = rows.subspan(i * dim, dim);
      if (records[i] != nullptr) {
        std::copy_n(records[i] + kRecordHeader, dim, row.begin());
      } else if (may_admit && (min_count <= 1 || uint64_t{counts[i]} + 1 >= min_count)) {
        FillRow(seed, spec.init_scale(), ids[i], row);
      } else {
        std::ranges::fill(row, 0.0F);
      }
    }
  });
}

std::vector<std::function<Completion()>> Tables::FetchAhead(const proto::Lookup& lookup,
                                                            std::span<const int64_t> ids) {
  std::vector<std::function<Completion()>> fetches;
  ForEachTable(lookup, ids, [&](int table, std::span<const int64_t> its_ids) {
    RowStore& rows = *stores_[RowsStore(table)];
    if (auto fetch = rows.FetchAhead(its_ids)) fetches.push_back(std::move(fetch));
    if (plan_->table_limits[table].min_count <= 1) return;
    if (auto fetch = stores_[CountsStore(table)]->FetchAhead(rows.Unsure(its_ids)))
      fetches.push_back(std::move(fetch));
  });
  return fetches;
}

std::vector<uint32_t> Tables::CountsOf(int table, std::span<const int64_t> ids,
                                       std::span<const float* const> records) {
  std::vector<int64_t> rowless;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (records[i] == nullptr) rowless.push_back(ids[i]);
  }
  const std::vector<const float*> found = stores_[CountsStore(table)]->Find(rowless, team_);
  std::vector<uint32_t> counts(ids.size());
  for (size_t i = 0, next = 0; i < ids.size(); ++i) {
    const float* count = records[i] == nullptr ? found[next++] : nullptr;
    if (count != nullptr) counts[i] = LoadNumber<uint32_t>(count + kRecordHeader);
  }
  return counts;
}

// An admitted id keeps its count, which is older than its row and so never outlives it.
Tables::Admissions Tables::Admit(int table, std::span<const float> pushed) {
  std::vector<const float*> rows;
  const size_t width = plan_->PushedWidth(table);
  for (size_t at = 0; at < pushed.size(); at += width) rows.push_back(&pushed[at]);
  const uint64_t min_count = plan_->table_limits[table].min_count;
  if (min_count <= 1) return {std::move(rows)};

  const std::vector<int64_t> ids = IdsOf(rows);
  const std::vector<const float*> records = stores_[RowsStore(table)]->Find(ids, team_);
  const std::vector<uint32_t> counts = CountsOf(table, ids, records);
  Admissions admissions;
  for (size_t i = 0; i < rows.size(); ++i) {
    const uint64_t count = uint64_t{counts[i]} + PushedUses(rows[i]);
    if (records[i] != nullptr || count >= min_count) {
      admissions.rows.push_back(rows[i]);
    } else {
      admissions.waiting.push_back(ids[i]);
      admissions.counts.push_back(static_cast<uint32_t>(count));
    }
  }
  return admissions;
}

std::vector<proto::Census> Tables::TakeCensuses(const RowSum& sum, uint64_t step) {
  std::vector<proto::Census> censuses;
  for (int table = 0; table < plan_->model.tables_size(); ++table) {
    if (plan_->table_limits[table].max_rows == 0) continue;
    RowStore& store = *stores_[RowsStore(table)];
    uint64_t added = 0;
    absl::flat_hash_map<uint64_t, uint64_t> renewed;
    for (const float* record : store.Find(IdsOf(Admit(table, sum.Total(table)).rows), team_))
      ++(record == nullptr ? added : renewed[RankOf(record)]);
    proto::Census& census = censuses.emplace_back(store.ages().TakeCensus(
        ExpiryOf(table, step), FirstRankOf(earlier_steps_ + step), renewed));
    census.set_rows(census.rows() + added);
  }
  return censuses;
}

void Tables::Apply(const RowSum& sum, const proto::Commit& commit) {
  const uint64_t step = earlier_steps_ + commit.step();
  for (int table = 0; table < plan_->model.tables_size(); ++table) {
    const TensorRule& rule = plan_->table_rules[table];
    if (rule.frozen) continue;
    const proto::TableSpec& spec = plan_->model.tables(table);
    const size_t dim = spec.dim();
    const uint64_t seed = TableSeed(plan_->job.run().seed(), spec);
    const double clip = ClipOf(commit, plan_->model.tensors_size() + table);
    const Updater updater(plan_->job.optimizer(), rule, {commit.lr(), clip, step, true});
    const Admissions admissions = Admit(table, sum.Total(table));
    stores_[CountsStore(table)]->Update(
        admissions.waiting, step,
        [&](size_t i, float* count, bool /*is_new*/) { StoreNumber(admissions.counts[i], count); });
    const std::vector<int64_t> ids = IdsOf(admissions.rows);
    stores_[RowsStore(table)]->Update(
        ids, step,
        [&](size_t i, float* values, bool is_new) {
          if (is_new) FillRow(seed, spec.init_scale(), ids[i], {values, dim});
          updater.RunOnRow({admissions.rows[i] + kPushedRowHeader, dim}, values);
        },
        team_);
  }
}

uint64_t Tables::ExpiryOf(int table, uint64_t step) const {
  const uint64_t lifetime = plan_->table_limits[table].expire_after;
  const uint64_t steps = earlier_steps_ + step + 1;
  return lifetime == 0 ? 0 : FirstRankOf(steps - std::min(steps, lifetime));
}

void Tables::Expire(const proto::Commit& commit) {
  int bounded = 0;
  for (int table = 0; table < plan_->model.tables_size(); ++table) {
    uint64_t horizon = ExpiryOf(table, commit.step());
    if (plan_->table_limits[table].max_rows > 0 && bounded < commit.horizons_size()) {
      const uint64_t newest = FirstRankOf(earlier_steps_ + commit.step());
      horizon = std::max(horizon, std::min(commit.horizons(bounded++), newest));
    }
    for (const int store : {RowsStore(table), CountsStore(table)}) stores_[store]->Expire(horizon);
  }
}

void Tables::Describe(proto::ShardReport& report) const {
  for (int table = 0; table < plan_->model.tables_size(); ++table) {
    proto::TableSize& size = *report.add_tables();
    size.set_rows(stores_[RowsStore(table)]->size());
    size.set_bytes(BytesOfTable(table));
  }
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
      "model.expire_after_steps keep a table smaller, and cluster.table_memory moves rows to disk)",
      kTableGrowthWords, static_cast<double>(Bytes()) / 0x1p20, plan_->model.tables(largest).name(),
      stores_[RowsStore(largest)]->size());
}

}  // namespace pawl
