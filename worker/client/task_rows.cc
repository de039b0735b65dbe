#include "worker/client/task_rows.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "common/base/limits.h"
#include "common/math/vector_ops.h"

namespace pawl {
namespace {

using PlacedId = std::pair<int64_t, uint32_t>;

// It first deals them into buckets of equal ranges. Ids are mostly hashes, which leaves few in
// each.
void SortById(std::vector<PlacedId>& rows) {
  if (rows.size() < 2) return;
  const auto [least, most] = std::ranges::minmax(rows);
  const auto above = [least = least.first](int64_t id) {
    return static_cast<uint64_t>(id) - static_cast<uint64_t>(least);
  };
  const int shift = std::max<int>(0, static_cast<int>(std::bit_width(above(most.first))) -
                                         static_cast<int>(std::bit_width(rows.size())));
  std::vector<uint32_t> ends((above(most.first) >> shift) + 1);
  for (const PlacedId& row : rows) ++ends[above(row.first) >> shift];
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), 0U);
  std::vector<PlacedId> dealt(rows.size());
  for (const PlacedId& row : rows) dealt[ends[above(row.first) >> shift]++] = row;
  for (uint32_t begin = 0; const uint32_t end : ends) {
    if (end - begin > 1) std::sort(dealt.begin() + begin, dealt.begin() + end);
    begin = end;
  }
  rows = std::move(dealt);
}

}  // namespace

void TaskRows::Clear() {
  asked_tables_.clear();
  for (Table& table : tables_) {
    if (!std::exchange(table.looked_up, false) && !table.ids.empty()) table.leader.reset();
    const size_t expected = table.places.size();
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

TaskRows::Request TaskRows::BeginLookup(size_t number, std::span<const int64_t> ids,
                                        uint32_t shards) {
  const auto index = static_cast<uint32_t>(number);
  Table& table = tables_[index];
  if (!std::exchange(table.looked_up, true)) ChooseLeader(index, ids);
  const bool first = table.ids.empty();
  const std::span<const uint32_t> places = Place(index, ids);
  asked_tables_ = {index};
  if (first) AddFollowers(index);
  asked_.resize(shards);
  for (std::vector<uint32_t>& asked : asked_) asked.clear();
  const auto ask = [&](uint32_t place) {
    if (std::exchange(table.pulled[place], 1) == 0)
      asked_[ShardOfRow(table.ids[place], shards)].push_back(place);
  };
  if (first) {
    for (uint32_t place = 0; place < table.ids.size(); ++place) ask(place);
  } else {
    std::ranges::for_each(places, ask);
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
  return {asked_tables_, std::move(payloads)};
}

void TaskRows::ChooseLeader(uint32_t index, std::span<const int64_t> ids) {
  Table& table = tables_[index];
  if (!table.ids.empty()) {
    if (!std::ranges::equal(ids, table.latest_ids)) table.leader.reset();
    return;
  }
  table.leader.reset();
  if (asked_tables_.empty()) return;
  const Table& before = tables_[asked_tables_.front()];
  if (std::ranges::equal(ids, before.latest_ids))
    table.leader = before.leader.value_or(asked_tables_.front());
}

void TaskRows::AddFollowers(uint32_t leader) {
  const Table& from = tables_[leader];
  size_t width = Dim(leader);
  for (uint32_t index = 0; index < tables_.size(); ++index) {
    Table& table = tables_[index];
    if (table.leader != leader || !table.ids.empty() ||
        from.ids.size() > MostIdsInLookup(width + Dim(index))) {
      continue;
    }
    width += Dim(index);
    asked_tables_.push_back(index);
    table.latest_ids = from.latest_ids;
    table.latest_places = from.latest_places;
    table.ids = from.ids;
    table.pulled.assign(from.ids.size(), 1);
    table.uses.resize(from.ids.size());
  }
}

void TaskRows::EndLookup(std::span<const Buffer> replies, std::span<float> rows) {
  size_t earlier = 0;  // The width of the tables before this one in a reply.
  for (const uint32_t index : asked_tables_) {
    Table& table = tables_[index];
    const size_t dim = Dim(index);
    table.weights.resize(std::max(table.weights.size(), table.ids.size() * dim));
    for (size_t shard = 0; shard < asked_.size(); ++shard) {
      const std::vector<uint32_t>& asked = asked_[shard];
      const float* row = replies[shard].values().data() + asked.size() * earlier;
      for (const uint32_t place : asked)
        std::copy_n(std::exchange(row, row + dim), dim, &table.weights[place * dim]);
    }
    earlier += dim;
  }
  const Table& table = tables_[asked_tables_.front()];
  const size_t dim = Dim(asked_tables_.front());
  for (size_t i = 0; i < table.latest_places.size(); ++i) {
    std::copy_n(&table.weights[table.latest_places[i] * dim], dim, &rows[i * dim]);
  }
}

void TaskRows::AddGradients(size_t index, std::span<const int64_t> ids,
                            std::span<const float> gradients) {
  // Whether a table has a gradient must not depend on which rows came with its leader's.
  if (ids.empty()) return;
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
  std::vector<std::vector<std::vector<PlacedId>>> rows(shards);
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
      size += rows[shard][index].size() * (kPushedRowHeader + plan.RowFloats(Dim(index)));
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
      SortById(rows[shard][index]);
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
        if (plan.NarrowsRows()) {
          PackBf16({{gradient, dim}, share}, {next, PackedBf16Size(dim)});
        } else {
          std::transform(gradient, gradient + dim, next, [&](float g) { return g * share; });
        }
        next += plan.RowFloats(dim);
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
  for (auto place = static_cast<uint32_t>(table.places.size()); place < table.ids.size(); ++place)
    table.places.emplace(table.ids[place], place);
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
