#include "worker/client/task_rows.h"

#include <algorithm>

#include "common/base/limits.h"
#include "common/math/vector_ops.h"

namespace pawl {

void TaskRows::Clear() {
  for (Table& table : tables_) {
    const size_t expected = table.ids.size();
    table.places.clear();
    table.places.reserve(expected);
    table.latest_ids.clear();
    table.latest_places.clear();
    table.ids.clear();
    table.pulled.clear();
    table.uses.clear();
    table.gradients.clear();
  }
}

std::vector<Buffer> TaskRows::BeginLookup(size_t index, std::span<const int64_t> ids,
                                          uint32_t shards) {
  const std::span<const uint32_t> places = Place(index, ids);
  Table& table = tables_[index];
  asked_.assign(shards, {});
  std::vector<bool> known = table.pulled;
  for (const uint32_t place : places) {
    if (!known[place]) asked_[ShardOfRow(table.ids[place], shards)].push_back(place);
    known[place] = true;
  }
  std::vector<Buffer> payloads(shards);
  for (uint32_t shard = 0; shard < shards; ++shard) {
    if (asked_[shard].empty()) continue;
    payloads[shard] = Buffer::Allocate(asked_[shard].size() * kFloatsOf<int64_t>);
    float* next = payloads[shard].mutable_values().data();
    for (const uint32_t place : asked_[shard]) {
      StoreNumber(table.ids[place], std::exchange(next, next + kFloatsOf<int64_t>));
    }
  }
  return payloads;
}

void TaskRows::EndLookup(size_t index, std::span<const Buffer> replies, std::span<float> rows) {
  Table& table = tables_[index];
  const size_t dim = Dim(index);
  table.weights.resize(std::max(table.weights.size(), table.ids.size() * dim));
  for (size_t shard = 0; shard < asked_.size(); ++shard) {
    for (size_t i = 0; i < asked_[shard].size(); ++i) {
      std::copy_n(&replies[shard].values()[i * dim], dim, &table.weights[asked_[shard][i] * dim]);
      table.pulled[asked_[shard][i]] = true;
    }
  }
  for (size_t i = 0; i < table.latest_places.size(); ++i) {
    std::copy_n(&table.weights[table.latest_places[i] * dim], dim, &rows[i * dim]);
  }
}

void TaskRows::AddGradients(size_t index, std::span<const int64_t> ids,
                            std::span<const float> gradients) {
  const std::span<const uint32_t> places = Place(index, ids);
  Table& table = tables_[index];
  const size_t dim = Dim(index);
  table.gradients.resize(table.ids.size() * dim);
  for (size_t i = 0; i < ids.size(); ++i) {
    ++table.uses[places[i]];
    float* __restrict sum = &table.gradients[places[i] * dim];
    for (size_t k = 0; k < dim; ++k) sum[k] += gradients[i * dim + k];
  }
}

Result<std::vector<Message>> TaskRows::MakePushes(const Plan& plan, float share) const {
  const uint32_t shards = plan.layout.shards();
  // By shard, then by table.
  std::vector<std::vector<std::vector<std::pair<int64_t, uint32_t>>>> rows(shards);
  for (auto& of_shard : rows) of_shard.resize(tables_.size());
  for (size_t index = 0; index < tables_.size(); ++index) {
    const Table& table = tables_[index];
    for (uint32_t place = 0; !plan.table_rules[index].frozen && place < table.ids.size(); ++place) {
      if (table.uses[place] == 0) continue;
      rows[ShardOfRow(table.ids[place], shards)][index].emplace_back(table.ids[place], place);
    }
  }

  std::vector<Message> pushes(tables_.empty() ? 0 : shards);
  for (uint32_t shard = 0; shard < pushes.size(); ++shard) {
    size_t size = 0;
    for (size_t index = 0; index < tables_.size(); ++index) {
      pushes[shard].header.mutable_push()->add_table_rows(rows[shard][index].size());
      size += rows[shard][index].size() * (kPushedRowHeader + Dim(index));
    }
    if (size * sizeof(float) > kMaxFrameBytes) {
      return Status::BadInput(
          fmt::format("one slice has {} MiB of rows for shard {}, and the limit is {}; raise "
                      "cluster.shards, or "
                      "lower train.batch_size",
                      size * sizeof(float) >> 20, shard, kMaxFrameBytes >> 20));
    }
    if (size > 0) pushes[shard].payload = Buffer::Allocate(size);
    float* next = pushes[shard].payload.mutable_values().data();
    for (size_t index = 0; index < tables_.size(); ++index) {
      const size_t dim = Dim(index);
      std::ranges::sort(rows[shard][index], {}, &std::pair<int64_t, uint32_t>::first);
      for (size_t i = 0; i < rows[shard][index].size(); ++i) {
        constexpr size_t kAhead = 8;
        const auto [id, place] = rows[shard][index][i];
        if (i + kAhead < rows[shard][index].size()) {
          __builtin_prefetch(
              &tables_[index].gradients[rows[shard][index][i + kAhead].second * dim]);
        }
        StoreNumber(id, next);
        SetPushedUses(next, tables_[index].uses[place]);
        next += kPushedRowHeader;
        const float* gradient = &tables_[index].gradients[place * dim];
        next = std::transform(gradient, gradient + dim, next, [&](float g) { return g * share; });
      }
    }
  }
  return pushes;
}

std::optional<size_t> TaskRows::FindUnfit(const Plan& plan) const {
  for (size_t index = 0; index < tables_.size(); ++index) {
    if (!plan.table_rules[index].frozen && !AllFinite(tables_[index].gradients))
      return plan.rules.size() + index;
  }
  return std::nullopt;
}

void TaskRows::Hash(const Plan& plan, GradientHashes& hashes) const {
  for (size_t index = 0; index < tables_.size(); ++index) {
    const Table& table = tables_[index];
    if (plan.table_rules[index].frozen || table.gradients.empty()) continue;
    uint64_t sum = 0;
    for (size_t place = 0; place < table.ids.size(); ++place) {
      if (table.uses[place] == 0) continue;
      const auto gradient = std::span(table.gradients).subspan(place * Dim(index), Dim(index));
      sum += DeriveSeed(DeriveSeed(HashSum::Of(BytesOf(gradient)).low, table.ids[place]),
                        table.uses[place]);
    }
    hashes.Add(plan.rules.size() + index, sum);
  }
}

bool TaskRows::HasGradient() const {
  return std::ranges::any_of(tables_, [](const Table& table) { return !table.gradients.empty(); });
}

bool TaskRows::AllGradientsZero() const {
  return std::ranges::all_of(tables_,
                             [](const Table& table) { return SquaredNorm(table.gradients) == 0; });
}

std::span<const uint32_t> TaskRows::Place(size_t index, std::span<const int64_t> ids) {
  Table& table = tables_[index];
  if (std::ranges::equal(ids, table.latest_ids)) return table.latest_places;
  table.latest_ids.assign(ids.begin(), ids.end());
  table.latest_places.clear();
  for (const int64_t id : ids) {
    const auto [entry, is_new] =
        table.places.try_emplace(id, static_cast<uint32_t>(table.ids.size()));
    if (is_new) table.ids.push_back(id);
    table.latest_places.push_back(entry->second);
  }
  table.pulled.resize(table.ids.size());
  table.uses.resize(table.ids.size());
  return table.latest_places;
}

}  // namespace pawl
