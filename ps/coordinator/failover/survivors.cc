#include "ps/coordinator/failover/survivors.h"

#include <algorithm>
#include <tuple>

namespace pawl {
namespace {

// `furthest` may be null.
void KeepFurthest(const proto::Standpoint*& furthest, const proto::Standpoint& other) {
  const auto rank = [](const proto::Standpoint& standpoint) {
    return std::tuple(StepOf(standpoint), standpoint.evaluated(), standpoint.generations_size());
  };
  if (furthest == nullptr || rank(other) > rank(*furthest)) furthest = &other;
}

}  // namespace

bool CanGoOn(const proto::KeptReplica& kept, const LivingStart& start) {
  const Moment moment = Moment::Of(kept.moment());
  return LeadsTo(kept.generation(), start.standpoint) && moment.step >= start.oldest_step &&
         moment <= start.state.moment();
}

bool Survivors::CanReach(const Member* shard, const proto::Standpoint& standpoint) const {
  return shard != nullptr && shard->reachable && HasTold(*shard) && shard->report.has_holding() &&
         pawl::CanReach(shard->report.holding(), standpoint);
}

std::optional<LivingStart> Survivors::Find() const {
  const proto::Standpoint* of_workers = FurthestOfWorkers();
  std::optional<LivingStart> shards = FromShards(FurthestOfShards());
  // The replicas may have had a commit or an evaluation that never reached a twin.
  if (!shards && terms_.own == nullptr) shards = FromShards(of_workers);
  std::optional<LivingStart> workers = plan_.WorkersAreTwins() ? StartAt(of_workers) : std::nullopt;
  return shards && (!workers || shards->state.step >= workers->state.step) ? shards : workers;
}

bool Survivors::MayLackWorkers() const {
  const proto::Standpoint* furthest = nullptr;
  for (const auto& [id, member] : roster_.members()) {
    const proto::Standpoint& standpoint =
        member.kept ? member.kept->standpoint() : member.report.holding().standpoint();
    if (IsOfThisRun(standpoint)) KeepFurthest(furthest, standpoint);
  }
  if (furthest == nullptr) return roster_.workers() < plan_.job.cluster().workers();
  // The run went on without all who are here, so none of them knows how many workers it had then.
  if (StepOf(*furthest) < saved_.step) return true;
  const auto was_absent = [&](const auto& entry) {
    const Member& worker = entry.second;
    return worker.kept && !LeadsTo(worker.kept->generation(), *furthest);
  };
  const size_t absent = std::ranges::count_if(roster_.members(), was_absent);
  return roster_.workers() < furthest->workers() + absent;
}

bool Survivors::IsOfThisRun(const proto::Standpoint& standpoint) const {
  return standpoint.plan_hash() == terms_.plan_hash && standpoint.rollbacks() == terms_.rollbacks &&
         !standpoint.generations().empty();
}

std::optional<LivingStart> Survivors::StartAt(const proto::Standpoint* standpoint) const {
  std::optional<TrainState> state =
      standpoint == nullptr ? std::nullopt : StateAt(*standpoint, saved_);
  if (!state) return std::nullopt;
  return LivingStart{*standpoint, *std::move(state), false, StepOf(*standpoint)};
}

const proto::Standpoint* Survivors::FurthestOfShards() const {
  const proto::Standpoint* furthest = terms_.own;
  for (const Member* shard : roster_.seats()) {
    if (terms_.own == nullptr && shard != nullptr && HasTold(*shard) &&
        IsOfThisRun(shard->report.holding().standpoint())) {
      KeepFurthest(furthest, shard->report.holding().standpoint());
    }
  }
  return furthest;
}

std::optional<LivingStart> Survivors::FromShards(const proto::Standpoint* standpoint) const {
  std::optional<LivingStart> start = StartAt(standpoint);
  if (!start) return std::nullopt;
  start->shards_hold_it = true;
  bool all_have_sum = start->standpoint.records_size() > 1;
  for (uint32_t index = 0; index < roster_.shards(); ++index) {
    bool held = false;
    bool has_sum = false;
    for (const Member* shard : {roster_.shard(index), roster_.twin(index)}) {
      if (!CanReach(shard, *standpoint)) continue;
      held = true;
      has_sum =
          has_sum || shard->report.has_sum() || shard->report.holding().step() < start->state.step;
    }
    if (!held) return std::nullopt;
    all_have_sum = all_have_sum && has_sum;
  }
  if (all_have_sum) --start->oldest_step;
  const auto goes_on = [&](const auto& entry) {
    const Member& worker = entry.second;
    return HasTold(worker) && worker.kept && CanGoOn(*worker.kept, *start);
  };
  if (plan_.replicated() && std::ranges::none_of(roster_.members(), goes_on)) return std::nullopt;
  return start;
}

const proto::Standpoint* Survivors::FurthestOfWorkers() const {
  const proto::Standpoint* furthest = nullptr;
  for (const auto& [id, worker] : roster_.members()) {
    if (!HasTold(worker) || !worker.kept) continue;
    const proto::KeptReplica& kept = *worker.kept;
    const proto::Standpoint& standpoint = kept.standpoint();
    // Without a commit, only the checkpoint of that very step has the counts of updates.
    if (IsOfThisRun(standpoint) && StepOf(standpoint) == kept.moment().step() &&
        (standpoint.has_commit() || StepOf(standpoint) == saved_.step) &&
        LeadsTo(kept.generation(), standpoint) &&
        (terms_.own == nullptr || LeadsTo(kept.generation(), *terms_.own))) {
      KeepFurthest(furthest, standpoint);
    }
  }
  return furthest;
}

}  // namespace pawl
