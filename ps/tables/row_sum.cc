#include "ps/tables/row_sum.h"

#include <algorithm>
#include <bit>

#include "common/math/exact_sum.h"
#include "common/model/rows.h"

namespace pawl {
namespace {

size_t PushedWidth(const Plan& plan, size_t table) {
  return kPushedRowHeader + plan.model.tables(static_cast<int>(table)).dim();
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
    const size_t width = PushedWidth(plan, table);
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
    tables.push_back(payload.Part(offset, rows * PushedWidth(*plan_, tables.size())));
    offset += tables.back().size();
  }
  if (--missing_ > 0) return;

  for (size_t table = 0; table < plan_->table_rules.size(); ++table) {
    const std::span<const float> total =
        totals_.emplace_back(SumOf(table, 0, std::bit_ceil(pushes_.size()))).values();
    const size_t width = PushedWidth(*plan_, table);
    ExactSum norm;
    for (size_t row = 0; row < total.size(); row += width) {
      double squares = 0;
      for (const double value : total.subspan(row, width).subspan(kPushedRowHeader)) {
        squares += value * value;
      }
      norm.Add(squares);
    }
    norm.Describe(squared_norms_.emplace_back());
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
