#ifndef PAWL_WORKER_CLIENT_TASK_ROWS_H_
#define PAWL_WORKER_CLIENT_TASK_ROWS_H_

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "common/model/plan.h"
#include "common/model/rows.h"
#include "common/protocol/message.h"
#include "pawl/client.h"
#include "worker/client/gradient_hashes.h"

namespace pawl {

// The sparse rows of the task in hand. Each id is pulled once and pushed once, however often the
// task uses it. It keeps its memory from task to task.
class TaskRows {
 public:
  // `model` outlives it.
  explicit TaskRows(const proto::ModelSpec& model) : model_(model), tables_(model.tables_size()) {}

  void Clear();

  // By shard: a lookup of those ids that are not here yet, with only its parts in the header. It
  // has as many as fit in one, which MostIdsInLookup of one table always do. A table in which the
  // last task went on to look up the same ids comes along.
  std::vector<Message> Ask(std::span<const TableIds> wanted, uint32_t shards);
  // From Ask until Take. It asks only once in that time.
  bool asking() const { return !asked_.empty(); }
  // By shard, in f32.
  void Take(std::span<const Buffer> replies);
  // A row for each of the ids that were last asked for.
  void CopyRows(std::span<float> rows) const;

  void AddGradients(size_t table, std::span<const int64_t> ids, std::span<const float> gradients);

  // By shard: what it is to get, weighted by `share`. Each header has only its counts of rows.
  // kBadInput if that is more than one message can hold.
  using Allocate = std::function<Buffer(uint32_t shard, size_t size)>;
  Result<std::vector<Message>> MakePushes(const Plan& plan, float share,
                                          const Allocate& allocate) const;
  // A table whose gradient is not finite, by its number among the plan's outputs.
  std::optional<size_t> FindUnfit(const Plan& plan) const;
  // The order in which the ids came does not count.
  void Hash(const Plan& plan, GradientHashes& hashes) const;
  bool HasGradient() const;
  bool AllGradientsZero() const;

 private:
  struct Table {
    // The table whose first lookup in a task brings this one's rows too, while that proves right.
    std::optional<uint32_t> leader;
    bool looked_up = false;
    absl::flat_hash_map<int64_t, uint32_t, RowHash> places;  // A leader's ids may be missing.
    // The latest ids, and their places. Gradients usually come for those of the last lookup.
    std::vector<int64_t> latest_ids;
    std::vector<uint32_t> latest_places;
    // By place.
    std::vector<int64_t> ids;
    std::vector<uint8_t> asked;
    std::vector<const float*> rows;  // In the replies.
    std::vector<uint32_t> uses;
    std::vector<float> gradients;
  };

  // Of a lookup. Its tables have the same ids at the same places.
  struct Part {
    std::vector<uint32_t> tables;
    std::vector<std::vector<uint32_t>> places;  // By shard.
  };

  size_t Dim(size_t table) const { return model_.tables(static_cast<int>(table)).dim(); }
  // `room` is what is left of kMostFloatsInLookup.
  void AddPart(uint32_t table, std::span<const int64_t> ids, uint32_t shards, size_t& room);
  Message LookupFor(uint32_t shard) const;
  void ChooseLeader(uint32_t table, std::span<const int64_t> ids);
  // Returns the width of the part's rows.
  size_t AddFollowers(Part& part, size_t room);
  std::span<const uint32_t> Place(size_t table, std::span<const int64_t> ids);

  const proto::ModelSpec& model_;
  std::vector<Table> tables_;
  std::optional<uint32_t> latest_table_;
  std::vector<Part> asked_;
  std::vector<Buffer> replies_;
};

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_TASK_ROWS_H_
