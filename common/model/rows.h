#ifndef PAWL_COMMON_MODEL_ROWS_H_
#define PAWL_COMMON_MODEL_ROWS_H_

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "common/base/bytes.h"
#include "common/base/random.h"

// Sparse rows travel and rest in arrays of floats, where an integer takes the room of one or two.
namespace pawl {

template <typename Integer>
inline constexpr size_t kFloatsOf = sizeof(Integer) / sizeof(float);

// Part of the checkpoint format: a shard loads only its own predecessor's rows.
inline uint32_t ShardOfRow(int64_t id, uint32_t shards) {
  if (shards == 1) return 0;
  return static_cast<uint32_t>(Scramble(static_cast<uint64_t>(id)) % shards);
}

// For hash maps. It is independent of the shard, which all the ids in one map have in common.
struct RowHash {
  size_t operator()(int64_t id) const { return Scramble(static_cast<uint64_t>(id) + kGoldenGamma); }
};

// A row as it is kept: its id, the step whose commit last changed it, and its values.
inline constexpr size_t kRecordHeader = 4;
inline int64_t RecordId(const float* record) { return LoadNumber<int64_t>(record); }
inline uint64_t RecordStep(const float* record) { return LoadNumber<uint64_t>(record + 2); }
inline void SetRecordHeader(float* record, int64_t id, uint64_t step) {
  StoreNumber(id, record);
  StoreNumber(step, record + 2);
}

// The one slot of optimizer state that has a value for each row, and not for each weight.
inline constexpr std::string_view kRowSumSlot = "row_sum";

inline size_t SlotWidth(std::string_view slot, size_t dim) { return slot == kRowSumSlot ? 1 : dim; }

// The floats in a row's record. `slots` has their names.
template <typename Names>
size_t RowRecordWidth(size_t dim, const Names& slots) {
  size_t width = kRecordHeader + dim;
  for (const std::string& slot : slots) width += SlotWidth(slot, dim);
  return width;
}

// Records leave a table in the order of their ranks, which is that of their steps. All that
// model.init_from gave have step 0, so the id's hash cuts that step into lots with a rank each.
// Part of the checkpoint format.
inline constexpr uint64_t kLots = 512;

inline uint64_t FirstRankOf(uint64_t step) { return step == 0 ? 0 : kLots - 1 + step; }

inline uint64_t RankOf(int64_t id, uint64_t step) {
  return step == 0 ? RowHash()(id) % kLots : FirstRankOf(step);
}

inline uint64_t RankOf(const float* record) { return RankOf(RecordId(record), RecordStep(record)); }

// The most ranks that max_rows removes in one commit.
inline constexpr int kRanksInCensus = 2 * kLots;

// Keeps a lookup and its answer to 16 MiB each.
inline constexpr size_t kMostFloatsInLookup = size_t{1} << 22;
// What one id takes of that, if its rows have `width` values in all.
inline size_t FloatsInLookup(size_t width) { return std::max(width, kFloatsOf<int64_t>); }
inline size_t MostIdsInLookup(size_t dim) { return kMostFloatsInLookup / FloatsInLookup(dim); }

// Asks for a row's memory, or the start of a long one's. g++ drops a call of a function that only
// prefetches, unless it has been inlined first.
[[gnu::always_inline]] inline void PrefetchRow(const float* row, size_t width) {
  constexpr size_t kFloatsInLine = 16;
  for (size_t i = 0; i < std::min<size_t>(width, 256); i += kFloatsInLine)
    __builtin_prefetch(row + i);
  __builtin_prefetch(row + width - 1);
}

// A row as it is pushed: its id, how often it was used, and its gradient, which may be packed.
inline constexpr size_t kPushedRowHeader = 3;
inline uint32_t PushedUses(const float* row) { return LoadNumber<uint32_t>(row + 2); }
inline void SetPushedUses(float* row, uint32_t uses) { StoreNumber(uses, row + 2); }

}  // namespace pawl

#endif  // PAWL_COMMON_MODEL_ROWS_H_
