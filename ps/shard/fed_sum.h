#ifndef PAWL_PS_SHARD_FED_SUM_H_
#define PAWL_PS_SHARD_FED_SUM_H_

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "common/protocol/message.h"
#include "ps/shard/parameters.h"

namespace pawl {

// Gives a twin's parameters the sum of an attempt, from the pieces of the feed.
class FedSum {
 public:
  // Whether the latest attempt's last piece has come.
  bool whole() const { return whole_; }

  // Returns whether the piece fits.
  bool Take(Message piece, const Plan& plan, Parameters& parameters) {
    const proto::FeedPiece::Sum& sum = piece.header.feed_piece().sum();
    if (sum.attempt() != parameters.attempt()) {
      parameters.BeginAttempt(sum.attempt(), sum.skip());
      *this = {};
    }
    rows_.resize(plan.table_rules.size());
    if (sum.has_table()) {
      if (sum.table() >= rows_.size()) return false;
      rows_[sum.table()].push_back(std::move(piece.payload));
    } else if (sum.has_position() &&
               !parameters.SetSumAt(sum.position(),
                                    {.values = std::move(piece.payload),
                                     .present = {sum.present().begin(), sum.present().end()},
                                     .share = sum.share()})) {
      return false;
    }
    if (!sum.last()) return true;
    std::vector<Buffer> totals(rows_.size());
    std::ranges::transform(std::exchange(rows_, {}), totals.begin(), Join);
    RowSum* rows = parameters.row_sum();
    whole_ = (rows == nullptr || rows->SetTotals(std::move(totals))) && parameters.ready();
    return whole_;
  }

 private:
  static Buffer Join(const std::vector<Buffer>& parts) {
    if (parts.size() <= 1) return parts.empty() ? Buffer() : parts.front();
    size_t size = 0;
    for (const Buffer& part : parts) size += part.size();
    Buffer joined = Buffer::Allocate(size);
    auto end = joined.mutable_values().begin();
    for (const Buffer& part : parts) end = std::ranges::copy(part.values(), end).out;
    return joined;
  }

  std::vector<std::vector<Buffer>> rows_;  // By table.
  bool whole_ = false;
};

}  // namespace pawl

#endif  // PAWL_PS_SHARD_FED_SUM_H_
