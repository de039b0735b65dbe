#ifndef PAWL_WORKER_CLIENT_TASK_ROWS_H_
#define PAWL_WORKER_CLIENT_TASK_ROWS_H_

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/model/plan.h"
#include "common/model/rows.h"
#include "common/protocol/message.h"
#include "worker/client/gradient_hashes.h"

namespace pawl {

// The sparse rows of the task in hand. Each id is pulled once and pushed once, however often the
// task uses it. It keeps its memory from task to task.
class TaskRows {
 public:
  // `model` outlives it.
  explicit TaskRows(const proto::ModelSpec& model) : model_(model), tables_(model.tables_size()) {}

  void Clear();

  struct Request {
    // The one that was asked for, and those in which the last task then looked up the same ids.
    std::vector<uint32_t> tables;
    std::vector<Buffer> ids;  // By shard: those that are not here yet.
  };
  Request BeginLookup(size_t table, std::span<const int64_t> ids, uint32_t shards);
  // `replies` answers that request, in f32. Fills `rows`, which has one for each id.
  void EndLookup(std::span<const Buffer> replies, std::span<float> rows);

  void AddGradients(size_t table, std::span<const int64_t> ids, std::span<const float> gradients);

  // By shard: what it is to get, weighted by `share`. Each header has only its counts of rows.
  // kBadInput if that is more than one message can hold.
  Result<std::vector<Message>> MakePushes(const Plan& plan, float share) const;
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
    std::vector<uint8_t> pulled;
    std::vector<float> weights;
    std::vector<uint32_t> uses;
    std::vector<float> gradients;
  };

  size_t Dim(size_t table) const { return model_.tables(static_cast<int>(table)).dim(); }
  void ChooseLeader(uint32_t table, std::span<const int64_t> ids);
  void AddFollowers(uint32_t leader);
  std::span<const uint32_t> Place(size_t table, std::span<const int64_t> ids);

  const proto::ModelSpec& model_;
  std::vector<Table> tables_;
  // Of the latest lookup.
  std::vector<uint32_t> asked_tables_;
  std::vector<std::vector<uint32_t>> asked_;  // Places, by shard.
};

}  // namespace pawl

#endif  // PAWL_WORKER_CLIENT_TASK_ROWS_H_
