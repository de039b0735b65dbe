#include "worker/client/task_rows.h"

#include <glog/logging.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "common/base/limits.h"
#include "common/math/vector_ops.h"

namespace pawl {
namespace {

// How far ahead of its use memory is asked for.
constexpr size_t kAhead = 16;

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
  latest_table_.reset();
  asked_.clear();
  replies_.clear();
  for (Table& table : tables_) {
    if (!std::exchange(table.looked_up, false) && !table.ids.empty()) table.leader.reset();
    const size_t expected = table.places.size();
    table.places.clear();
    table.places.reserve(expected);
    table.latest_ids.clear();
    table.latest_places.clear();
    table.ids.clear();
    table.asked.clear();
    table.uses.clear();
    table.gradients.clear();
  }
}

std::vector<Message> TaskRows::Ask(std::span<const TableIds> wanted, uint32_t shards) {
  CHECK(!asking());
  size_t room = kMostFloatsInLookup;
  for (const auto& [table, ids] : wanted) AddPart(static_cast<uint32_t>(table), ids, shards, room);
  std::vector<Message> lookups;
  lookups.reserve(shards);
  for (uint32_t shard = 0; shard < shards; ++shard) lookups.push_back(LookupFor(shard));
  return lookups;
}

void TaskRows::AddPart(uint32_t index, std::span<const int64_t> ids, uint32_t shards,
                       size_t& room) {
  Table& table = tables_[index];
  if (!std::exchange(table.looked_up, true)) ChooseLeader(index, ids);
  latest_table_ = index;
  const bool first = table.ids.empty();
  const std::span<const uint32_t> places = Place(index, ids);
  Part part = {{index}, std::vector<std::vector<uint32_t>>(shards)};
  const size_t each = FloatsInLookup(first ? AddFollowers(part, room) : Dim(index));
  const size_t room_before = room;
  const auto ask = [&](uint32_t place) {
    if (room < each || std::exchange(table.asked[place], 1) != 0) return;
    part.places[ShardOfRow(table.ids[place], shards)].push_back(place);
    room -= each;
  };
  if (first) {
    for (uint32_t place = 0; place < table.ids.size(); ++place) ask(place);
  } else if (std::ranges::count(table.asked, 0) > 0) {
    std::ranges::for_each(places, ask);
  }
  if (room < room_before) asked_.push_back(std::move(part));
}

Message TaskRows::LookupFor(uint32_t shard) const {
  size_t count = 0;
  for (const Part& part : asked_) count += part.places[shard].size();
  if (count == 0) return {};
  Message lookup = {{}, Buffer::Allocate(count * kFloatsOf<int64_t>)};
  float* next = lookup.payload.mutable_values().data();
  for (const Part& part : asked_) {
    proto::Lookup::Part& described = *lookup.header.mutable_lookup()->add_parts();
    described.mutable_tables()->Add(part.tables.begin(), part.tables.end());
    described.set_ids(static_cast<uint32_t>(part.places[shard].size()));
    const std::vector<int64_t>& ids = tables_[part.tables.front()].ids;
    for (const uint32_t place : part.places[shard])
      StoreNumber(ids[place], std::exchange(next, next + kFloatsOf<int64_t>));
  }
  return lookup;
}

void TaskRows::ChooseLeader(uint32_t index, std::span<const int64_t> ids) {
  Table& table = tables_[index];
  if (!table.ids.empty()) {
    if (!std::ranges::equal(ids, table.latest_ids)) table.leader.reset();
    return;
  }
  table.leader.reset();
  if (!latest_table_) return;
  const Table& before = tables_[*latest_table_];
  if (std::ranges::equal(ids, before.latest_ids))
    table.leader = before.leader.value_or(*latest_table_);
}

size_t TaskRows::AddFollowers(Part& part, size_t room) {
  const uint32_t leader = part.tables.front();
  const Table& from = tables_[leader];
  size_t width = Dim(leader);
  for (uint32_t index = 0; index < tables_.size(); ++index) {
    Table& table = tables_[index];
    if (table.leader != leader || !table.ids.empty() ||
        from.ids.size() * FloatsInLookup(width + Dim(index)) > room) {
      continue;
    }
    width += Dim(index);
    part.tables.push_back(index);
    table.latest_ids = from.latest_ids;
    table.latest_places = from.latest_places;
    table.ids = from.ids;
    table.asked.assign(from.ids.size(), 1);
    table.uses.resize(from.ids.size());
  }
  return width;
}

void TaskRows::Take(std::span<const Buffer> replies) {
  for (size_t shard = 0; shard < replies.size(); ++shard) {
    const float* row = replies[shard].values().data();
    for (const Part& part : asked_) {
      for (const uint32_t index : part.tables) {
        Table& table = tables_[index];
        const size_t dim = Dim(index);
        table.rows.resize(table.ids.size());
        for (const uint32_t place : part.places[shard])
          table.rows[place] = std::exchange(row, row + dim);
      }
    }
    if (asking() && !replies[shard].empty()) replies_.push_back(replies[shard]);
  }
  asked_.clear();
}

void TaskRows::CopyRows(std::span<float> rows) const {
  const Table& table = tables_[*latest_table_];
  const size_t dim = Dim(*latest_table_);
  for (size_t i = 0; i < table.latest_places.size(); ++i)
    std::copy_n(table.rows[table.latest_places[i]], dim, &rows[i * dim]);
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

Result<std::vector<Message>> TaskRows::MakePushes(const Plan& plan, float share,
                                                  const Allocate& allocate) const {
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
      size += rows[shard][index].size() * plan.PushedWidthOnTheWay(index);
    }
    if (size * sizeof(float) > kMaxFrameBytes) {
      return Status::BadInput(
          fmt::format("one slice has {} MiB of rows for shard {}, and the limit is {}; raise "
                      "cluster.shards, or "
                      "lower train.batch_size",
                      size * sizeof(float) >> 20, shard, kMaxFrameBytes >> 20));
    }
    if (size > 0) pushes[shard].payload = allocate(shard, size);
    float* next = pushes[shard].payload.mutable_values().data();
    for (size_t index = 0; index < tables_.size(); ++index) {
      const size_t dim = Dim(index);
      SortById(rows[shard][index]);
      for (size_t i = 0; i < rows[shard][index].size(); ++i) {
        const auto [id, place] = rows[shard][index][i];
        if (i + kAhead < rows[shard][index].size()) {
          const uint32_t later = rows[shard][index][i + kAhead].second;
          PrefetchRow(&tables_[index].gradients[later * dim], dim);
          __builtin_prefetch(&tables_[index].uses[later]);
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

// Flattened, or g++ drops the call that only prefetches.
[[gnu::flatten]] std::span<const uint32_t> TaskRows::Place(size_t index,
                                                           std::span<const int64_t> ids) {
  Table& table = tables_[index];
  if (std::ranges::equal(ids, table.latest_ids)) return table.latest_places;
  table.latest_ids.assign(ids.begin(), ids.end());
  for (auto place = static_cast<uint32_t>(table.places.size()); place < table.ids.size(); ++place)
    table.places.emplace(table.ids[place], place);
  table.latest_places.resize(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    if (i + kAhead < ids.size()) table.places.prefetch(ids[i + kAhead]);
    const int64_t id = ids[i];
    const auto [entry, is_new] =
        table.places.try_emplace(id, static_cast<uint32_t>(table.ids.size()));
    if (is_new) table.ids.push_back(id);
    table.latest_places[i] = entry->second;
  }
  table.asked.resize(table.ids.size());
  table.uses.resize(table.ids.size());
  return table.latest_places;
}

}  // namespace pawl
