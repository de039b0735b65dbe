#include "tests/sim/table_oracle.h"

#include <algorithm>
#include <bit>

#include "common/base/bytes.h"
#include "common/base/hash.h"
#include "common/math/exact_sum.h"
#include "common/model/rows.h"
#include "ps/tables/tables.h"

namespace pawl::sim {

std::vector<int64_t> IdsOfSlice(size_t table, uint64_t seed) {
  // Mostly the tables have the same ids, and then share a lookup.
  Random random(DeriveSeed(seed, 100 + (seed % 3 == 0 ? table : 0)));
  std::vector<int64_t> ids(random.Below(5));
  for (int64_t& id : ids) id = static_cast<int64_t>(Scramble(random.Below(12)));
  return ids;
}

void ComputeRowGradients(bool async, size_t table, uint64_t seed, std::span<float> rows) {
  Random random(DeriveSeed(seed, 200 + table));
  for (float& value : rows) {
    value = async ? static_cast<float>(1 + random.Below(8))
                  : value + static_cast<float>(random.Uniform() - 0.5);
  }
}

TableOracle::Gradients TableOracle::Sum(uint64_t step, uint32_t first, uint32_t count) const {
  if (first >= plan_->batching.Slices(step) || rule().frozen) return {};
  const size_t dim = spec().dim();
  Gradients sum;
  const auto add = [&](int64_t id, uint32_t uses, const float* values) {
    Gradient& gradient = sum[id];
    gradient.uses += uses;
    gradient.values.resize(dim);
    for (size_t i = 0; i < dim; ++i) gradient.values[i] += values[i];
  };
  if (count > 1) {
    sum = Sum(step, first, count / 2);
    for (const auto& [id, right] : Sum(step, first + count / 2, count / 2)) {
      add(id, right.uses, right.values.data());
    }
    return sum;
  }
  const double weight = scenario_->WeightOf(plan_->batching, step, first);
  if (weight == 0) return {};
  const uint64_t seed = plan_->batching.SliceSeed(step, first);
  const std::vector<int64_t> ids = IdsOfSlice(table_, seed);
  std::vector<float> rows(ids.size() * dim);
  for (size_t i = 0; i < ids.size(); ++i) {
    const std::span<float> row = std::span(rows).subspan(i * dim, dim);
    if (rows_.contains(ids[i])) {
      std::copy_n(rows_.at(ids[i]).values.begin(), dim, row.begin());
    } else if (CountOf(ids[i]) + 1 >= limits().min_count) {
      FillInitialRow(plan_->job.run().seed(), spec(), ids[i], row);
    }
  }
  if (plan_->NarrowsRows()) RoundToBf16({rows}, rows);
  ComputeRowGradients(plan_->async(), table_, seed, rows);
  for (size_t i = 0; i < ids.size(); ++i) add(ids[i], 1, &rows[i * dim]);
  for (auto& [id, gradient] : sum) {
    for (float& value : gradient.values) value *= plan_->Share(step, weight);
    if (plan_->NarrowsRows()) RoundToBf16({gradient.values}, gradient.values);
  }
  return sum;
}

double TableOracle::SquaredNorm(const Gradients& gradients) {
  ExactSum sum;
  for (const auto& [id, gradient] : gradients) {
    double squares = 0;
    for (const double value : gradient.values) squares += value * value;
    sum.Add(squares);
  }
  return sum.value();
}

void TableOracle::Commit(uint64_t step, const Gradients& gradients, double lr, double clip,
                         bool skipped) {
  const size_t dim = spec().dim();
  for (const auto& [id, gradient] : gradients) {
    const uint32_t count = CountOf(id) + gradient.uses;
    if (!rows_.contains(id) && count < limits().min_count) {
      counts_[id] = {step, {std::bit_cast<float>(count)}};
      continue;
    }
    Record& row = rows_[id];
    row.step = step;
    if (row.values.empty()) {
      row.values.resize(RowRecordWidth(dim, rule().slots) - kRecordHeader);
      FillInitialRow(plan_->job.run().seed(), spec(), id, std::span(row.values).first(dim));
    }
    Updater(plan_->job.optimizer(), rule(), {lr, clip, step, true})
        .RunOnRow(gradient.values, row.values.data());
  }
  const uint64_t lifetime = limits().expire_after;
  const auto expired = [&](const auto& entry) {
    return lifetime > 0 && step - entry.second.step >= lifetime;
  };
  std::erase_if(rows_, expired);
  std::erase_if(counts_, expired);

  const auto rank = [](const auto& entry) { return RankOf(entry.first, entry.second.step); };
  while (!skipped && limits().max_rows > 0 && rows_.size() > limits().max_rows) {
    const auto oldest = std::ranges::min_element(rows_, {}, rank);
    if (oldest->second.step == step) break;
    const auto goes = [&, last = rank(*oldest)](const auto& entry) { return rank(entry) <= last; };
    std::erase_if(rows_, goes);
    std::erase_if(counts_, goes);
  }
}

std::map<int64_t, std::vector<float>> TableOracle::Weights() const {
  std::map<int64_t, std::vector<float>> weights;
  for (const auto& [id, row] : rows_)
    weights[id].assign(row.values.begin(), row.values.begin() + spec().dim());
  return weights;
}

void TableOracle::Describe(proto::SavedRows& rows) const {
  for (const Store* store : {&rows_, &counts_}) {
    HashSum hashes;
    for (const auto& [id, record] : *store) {
      std::string bytes;
      AppendNumber(static_cast<uint64_t>(id), bytes);
      AppendNumber(record.step, bytes);
      hashes += HashSum::Of(bytes.append(BytesOf(record.values)));
    }
    proto::SavedStore& saved = *rows.add_stores();
    saved.set_records(store->size());
    saved.set_hash_low(hashes.low);
    saved.set_hash_high(hashes.high);
  }
}

uint32_t TableOracle::CountOf(int64_t id) const {
  return counts_.contains(id) ? std::bit_cast<uint32_t>(counts_.at(id).values[0]) : 0;
}

}  // namespace pawl::sim
