#include "ps/tables/row_sum.h"

#include <algorithm>
#include <array>
#include <bit>

#include "common/math/exact_sum.h"
#include "common/model/rows.h"

namespace pawl {
namespace {

size_t PushedWidth(const Plan& plan, size_t table) {
  return kPushedRowHeader + plan.model.tables(static_cast<int>(table)).dim();
}

size_t WidthOnTheWay(const Plan& plan, size_t table) {
  return kPushedRowHeader + plan.RowFloats(plan.model.tables(static_cast<int>(table)).dim());
}

Buffer Widened(const Plan& plan, size_t table, Buffer pushed) {
  if (!plan.NarrowsRows()) return pushed;
  const size_t narrow = WidthOnTheWay(plan, table);
  const size_t wide = PushedWidth(plan, table);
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
ExactSum SquaredNormOfRows(std::span<const float> rows, size_t width) {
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

Buffer MergeRows(const Buffer& left, const Buffer& right, size_t width) {
  if (left.empty() || right.empty()) return left.empty() ? right : left;
  Buffer merged = Buffer::Allocate(left.size() + right.size());
  float* out = merged.mutable_values().data();
  const float* a = left.values().data();
  const float* b = right.values().data();
  const float* const a_end = a + left.size();
  const float* const b_end = b + right.size();
  while (a != a_end && b != b_end) {
    const bool both = RecordId(a) == RecordId(b);
    const float*& least = RecordId(a) <= RecordId(b) ? a : b;
    std::memcpy(out, least, width * sizeof(float));
    if (both) {
      const uint64_t uses = uint64_t{PushedUses(a)} + PushedUses(b);
      SetPushedUses(out, static_cast<uint32_t>(std::min<uint64_t>(uses, UINT32_MAX)));
      for (size_t i = kPushedRowHeader; i < width; ++i) out[i] += b[i];
      b += width;
    }
    least += width;
    out += width;
  }
  out = std::copy(b, b_end, std::copy(a, a_end, out));
  return merged.Part(0, out - merged.values().data());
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
    const size_t width = WidthOnTheWay(plan, table);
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
    const size_t size = rows * WidthOnTheWay(*plan_, tables.size());
    tables.push_back(Widened(*plan_, tables.size(), payload.Part(offset, size)));
    offset += size;
  }
  if (--missing_ > 0) return;

  for (size_t table = 0; table < plan_->table_rules.size(); ++table) {
    const std::span<const float> total =
        totals_.emplace_back(SumOf(table, 0, std::bit_ceil(pushes_.size()))).values();
    SquaredNormOfRows(total, PushedWidth(*plan_, table)).Describe(squared_norms_.emplace_back());
  }
  pushes_.clear();
}

bool RowSum::SetTotals(std::vector<Buffer> totals) {
  for (size_t table = 0; table < totals.size(); ++table) {
    if (totals[table].size() % PushedWidth(*plan_, table) != 0) return false;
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
                   PushedWidth(*plan_, table));
}

}  // namespace pawl
