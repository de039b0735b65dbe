#include "ps/tables/row_sum.h"

#include <algorithm>
#include <array>
#include <bit>
#include <mutex>

#include "common/math/exact_sum.h"
#include "common/model/rows.h"
#include "ps/tables/bulk.h"

namespace pawl {
namespace {

Buffer Widened(const Plan& plan, size_t table, Buffer pushed) {
  if (!plan.NarrowsRows()) return pushed;
  const size_t narrow = plan.PushedWidthOnTheWay(table);
  const size_t wide = plan.PushedWidth(table);
  Buffer rows = Buffer::Allocate(pushed.size() / narrow * wide);
  for (size_t i = 0; i < pushed.size() / narrow; ++i) {
    const std::span<const float> from = pushed.values().subspan(i * narrow, narrow);
    const std::span<float> to = rows.mutable_values().subspan(i * wide, wide);
    std::memcpy(to.data(), from.data(), kPushedRowHeader * sizeof(float));
    UnpackBf16(from.subspan(kPushedRowHeader), to.subspan(kPushedRowHeader));
  }
  return rows;
}

// Four rows at a time, since each one's sum must wait for its last addition.
ExactSum SquaredNormOfRange(std::span<const float> rows, size_t width) {
  constexpr size_t kAtOnce = 4;
  ExactSum norm;
  for (size_t first = 0; first < rows.size(); first += kAtOnce * width) {
    const size_t count = std::min(kAtOnce, (rows.size() - first) / width);
    std::array<double, kAtOnce> squares = {};
    for (size_t i = kPushedRowHeader; i < width; ++i) {
#pragma GCC unroll 4
      for (size_t k = 0; k < kAtOnce; ++k) {
        const double value = rows[first + std::min(k, count - 1) * width + i];
        squares[k] += value * value;
      }
    }
    for (size_t k = 0; k < count; ++k) norm.Add(squares[k]);
  }
  return norm;
}

ExactSum SquaredNormOfRows(std::span<const float> rows, size_t width, ThreadTeam* team) {
  ExactSum norm;
  std::mutex adding;
  ForRanges(team, rows.size() / width, [&](size_t begin, size_t end) {
    const ExactSum part =
        SquaredNormOfRange(rows.subspan(begin * width, (end - begin) * width), width);
    const std::lock_guard lock(adding);
    norm.Add(part);
  });
  return norm;
}

// By ascending id, each id's row and, if both have one, the right one.
std::vector<std::pair<const float*, const float*>> PairRows(const Buffer& left, const Buffer& right,
                                                            size_t width) {
  std::vector<std::pair<const float*, const float*>> pairs;
  pairs.reserve((left.size() + right.size()) / width);
  const float* a = left.values().data();
  const float* b = right.values().data();
  const float* const a_end = a + left.size();
  const float* const b_end = b + right.size();
  while (a != a_end || b != b_end) {
    const bool from_a = b == b_end || (a != a_end && RecordId(a) <= RecordId(b));
    const bool from_b = a == a_end || (b != b_end && RecordId(b) <= RecordId(a));
    pairs.emplace_back(from_a ? a : b, from_a && from_b ? b : nullptr);
    a += from_a ? width : 0;
    b += from_b ? width : 0;
  }
  return pairs;
}

Buffer MergeRows(const Buffer& left, const Buffer& right, size_t width, ThreadTeam* team) {
  if (left.empty() || right.empty()) return left.empty() ? right : left;
  const auto pairs = PairRows(left, right, width);
  Buffer merged = Buffer::Allocate(pairs.size() * width);
  ForRanges(team, pairs.size(), [&](size_t begin, size_t end) {
    for (size_t row = begin; row < end; ++row) {
      const auto [a, b] = pairs[row];
      float* __restrict out = &merged.mutable_values()[row * width];
      std::memcpy(out, a, width * sizeof(float));
      if (b == nullptr) continue;
      const uint64_t uses = uint64_t{PushedUses(a)} + PushedUses(b);
      SetPushedUses(out, static_cast<uint32_t>(std::min<uint64_t>(uses, UINT32_MAX)));
      for (size_t i = kPushedRowHeader; i < width; ++i) out[i] += b[i];
    }
  });
  return merged;
}

}  // namespace

bool RowSum::Fits(const Plan& plan, uint32_t shard, const proto::Push& push,
                  const Buffer& payload) {
  if (push.table_rows_size() != plan.model.tables_size() || push.level() != 0 ||
      push.index() >= plan.batching.Slices(push.step()) || push.initial_weights() ||
      push.has_segment() || !push.parcels().empty()) {
    return false;
  }
  std::span<const float> rest = payload.values();
  for (int table = 0; table < push.table_rows_size(); ++table) {
    const size_t width = plan.PushedWidthOnTheWay(table);
    if (push.table_rows(table) > rest.size() / width) return false;
    for (size_t row = 0; row < push.table_rows(table); ++row) {
      const int64_t id = RecordId(&rest[row * width]);
      if (ShardOfRow(id, plan.layout.shards()) != shard ||
          (row > 0 && RecordId(&rest[(row - 1) * width]) >= id)) {
        return false;
      }
    }
    rest = rest.subspan(push.table_rows(table) * width);
  }
  return rest.empty();
}

void RowSum::Add(const proto::Push& push, const Buffer& payload) {
  if (complete() || !pushes_[push.index()].empty()) return;
  std::vector<Buffer>& tables = pushes_[push.index()];
  size_t offset = 0;
  for (const uint64_t rows : push.table_rows()) {
    const size_t size = rows * plan_->PushedWidthOnTheWay(tables.size());
    tables.push_back(Widened(*plan_, tables.size(), payload.Part(offset, size)));
    offset += size;
  }
  if (--missing_ > 0) return;

  for (size_t table = 0; table < plan_->table_rules.size(); ++table) {
    const std::span<const float> total =
        totals_.emplace_back(SumOf(table, 0, std::bit_ceil(pushes_.size()))).values();
    SquaredNormOfRows(total, plan_->PushedWidth(table), team_)
        .Describe(squared_norms_.emplace_back());
  }
  pushes_.clear();
}

bool RowSum::SetTotals(std::vector<Buffer> totals) {
  for (size_t table = 0; table < totals.size(); ++table) {
    if (totals[table].size() % plan_->PushedWidth(table) != 0) return false;
  }
  totals_ = std::move(totals);
  missing_ = 0;
  return true;
}

void RowSum::DescribeNorms(proto::ShardReport::Ready& ready) const {
  ready.mutable_table_norms()->Add(squared_norms_.begin(), squared_norms_.end());
}

Buffer RowSum::SumOf(size_t table, uint64_t first, uint64_t count) const {
  if (first >= pushes_.size()) return {};
  if (count == 1) return pushes_[first][table];
  return MergeRows(SumOf(table, first, count / 2), SumOf(table, first + count / 2, count / 2),
                   plan_->PushedWidth(table), team_);
}

}  // namespace pawl
