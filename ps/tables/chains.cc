#include "ps/tables/chains.h"

#include <algorithm>

namespace pawl {
namespace {

constexpr int kMostLayers = 8;
// The other chain's next layer holds all that changed meanwhile.
constexpr uint32_t kLongestStreak = 4;

}  // namespace

void Chains::Resume(uint64_t step, const proto::SavedRows& rows) {
  chains_[0] = {.step = step, .layers = rows.layers()};
  streak_ = rows.streak();
}

RowSnapshot Chains::Begin(const proto::ShardOrder::Save& save, uint64_t earlier_steps,
                          std::span<const std::shared_ptr<RowStore>> stores) {
  Settle(save.published_id());
  // A second save of a step replaces the checkpoint that such a chain lies in.
  for (Chain& chain : chains_) {
    if (chain.step == save.step() && !chain.layers.empty()) chain.usable = false;
  }
  const bool streak_over = keep_ > 1 && streak_ >= std::min(keep_ - 1, kLongestStreak);
  const size_t index = streak_over ? (current_ + 1) % kChains : current_;
  const Chain& chain = chains_[index];

  uint64_t live = 0;
  uint64_t stored = 0;
  for (const auto& store : stores) {
    live += store->size();
    stored += store->Changed(index);
  }
  for (const proto::SavedLayer& layer : chain.layers) {
    for (const proto::SavedLayer::Store& store : layer.stores()) stored += store.records();
  }
  const bool pruned = !chain.layers.empty() && chain.age >= keep_;
  const bool full =
      !chain.usable || pruned || chain.layers.size() >= kMostLayers || stored > 2 * live;

  RowSnapshot snapshot = {.step = save.step(), .parent_step = chain.step};
  if (earlier_steps > 0) snapshot.rows.set_earlier_steps(earlier_steps);
  if (!full) snapshot.below = chain.layers;
  snapshot.rows.set_streak(streak_over || snapshot.below.empty() ? 1 : streak_ + 1);
  for (const auto& store : stores) {
    store->ages().Describe(*snapshot.rows.add_stores());
    snapshot.changes.push_back(store->Snapshot(index, full, earlier_steps + save.step()));
  }
  latest_ = {save.id(), save.step(), index};
  return snapshot;
}

void Chains::Settle(uint64_t published_id) {
  const std::optional<Latest> latest = std::exchange(latest_, std::nullopt);
  if (!latest) return;
  if (latest->id != published_id || !latest->written) {
    // Which records that snapshot held is forgotten.
    chains_[latest->chain].usable = false;
    return;
  }
  for (Chain& chain : chains_) ++chain.age;
  current_ = latest->chain;
  chains_[current_] = {.step = latest->step, .layers = latest->written->layers()};
  streak_ = latest->written->layers().empty() ? 0 : latest->written->streak();
}

}  // namespace pawl
