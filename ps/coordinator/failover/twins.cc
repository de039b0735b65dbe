#include "ps/coordinator/failover/twins.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "common/base/clock.h"

namespace pawl {

Twins::Twins(const Timing& timing, const Roster& roster, const Stepper& stepper,
             proto::Generation generation, std::vector<Incarnation> awaited)
    : timing_(timing),
      roster_(roster),
      stepper_(stepper),
      generation_(std::move(generation)),
      awaited_(std::move(awaited)),
      twins_(roster.shards()) {}

void Twins::Advance(Time now, bool fed) {
  for (uint32_t index = 0; index < twins_.size(); ++index) {
    Twin& twin = twins_[index];
    const Member* member = roster_.twin(index);
    const Incarnation id = member != nullptr && member->reachable ? member->id : 0;
    if (twin.id != id) twin = {.id = id, .advanced = now};
    if (id == 0) continue;
    // It counts as joined at once, since no step is at stake yet.
    if (!fed && std::ranges::count(awaited_, id) == 0) awaited_.push_back(id);
    const proto::ShardReport& report = member->report;
    if (twin.stage == Stage::kCopying && IsServing(*member)) {
      twin.stage.Become(Stage::kCatchingUp);
      twin.own_start = report.step();
      twin.run_start = stepper_.step();
    }
    if (twin.stage == Stage::kCatchingUp && report.step() == stepper_.step())
      twin.stage.Become(Stage::kInStep);
    const Member& shard = *roster_.shard(index);
    const uint64_t progress = report.bytes_loaded() + shard.report.copy_progress();
    const bool has_work =
        twin.stage != Stage::kInStep || (stepper_.IsReady(shard) && LacksSum(index));
    if (std::exchange(twin.progress, progress) != progress || !has_work || !fed)
      twin.advanced = now;
  }
}

std::vector<uint32_t> Twins::Awaited() const {
  std::vector<uint32_t> awaited;
  for (uint32_t index = 0; index < twins_.size(); ++index) {
    if (HoldsCommit(index)) awaited.push_back(index);
  }
  return awaited;
}

bool Twins::HoldsCommit(uint32_t index) const {
  const Twin& twin = twins_[index];
  if (twin.id == 0 || roster_.twin(index) == nullptr) return false;
  if (twin.stage == Stage::kInStep) return LacksSum(index);
  if (std::ranges::count(awaited_, twin.id) > 0) return true;
  if (twin.stage == Stage::kCopying) return roster_.shard(index)->report.feed_full();
  // The run goes at most half as fast as the twin, which thus catches up however slow it is.
  return 2 * (stepper_.step() - twin.run_start) >
         roster_.twin(index)->report.step() - twin.own_start;
}

bool Twins::LacksSum(uint32_t index) const {
  const proto::ShardReport& report = roster_.twin(index)->report;
  return report.step() != stepper_.step() || !report.has_ready() ||
         report.ready().attempt() != stepper_.attempt();
}

std::vector<Verdict> Twins::Check(Time now) const {
  std::vector<Verdict> stalled;
  for (uint32_t index = 0; index < twins_.size(); ++index) {
    const Member* twin = roster_.twin(index);
    if (twin == nullptr || twin->id != twins_[index].id) continue;
    const Member& shard = *roster_.shard(index);
    // While that one is unwell, it is the likely cause.
    const Time since = std::max(twins_[index].advanced, shard.well_since);
    if (!roster_.IsOverdue(now, *twin, since + timing_.shard_timeout)) continue;
    stalled.push_back({twin->id, proto::Event::STALLED,
                       fmt::format("it has got nothing from its twin at {} for {}",
                                   shard.endpoint.address(), FormatDuration(now - since))});
  }
  return stalled;
}

bool Twins::Protects(uint32_t index) const {
  const Twin& twin = twins_[index];
  if (twin.id == 0) return false;
  if (std::ranges::count(awaited_, twin.id) > 0) return true;
  // Replicas may have yet to pull the latest sum, which a copy lacks.
  return twin.stage == Stage::kInStep &&
         (roster_.twin(index)->report.has_sum() || !roster_.shard(index)->report.has_sum());
}

bool Twins::IsHeldElsewhere(uint64_t step) const {
  if (roster_.shard(0)->replica == 0 && twins_[0].stage != Stage::kInStep) return true;
  return std::ranges::any_of(roster_.seats().subspan(1), [&](const Member* shard) {
    return shard != nullptr && IsServing(*shard) && shard->report.step() >= step;
  });
}

bool Twins::IsServing(const Member& shard) const {
  return SameGeneration(shard.generation, generation_) &&
         shard.report.state() == proto::ShardReport::SERVING;
}

}  // namespace pawl
