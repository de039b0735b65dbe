#include "ps/coordinator/recovery.h"

#include <algorithm>

#include "common/base/strings.h"
#include "ps/checkpoint/format/names.h"

namespace pawl {

uint64_t Recovery::first_step() const {
  return standpoint() != nullptr ? StepOf(*standpoint_) : saver_.saved_step();
}

TrainState Recovery::first_state() const {
  if (living_) return living_->state;
  return saver_.saved() ? saver_.saved()->state : TrainState{.files = continued_files_};
}

bool Recovery::HasStepsAtStake() const {
  const auto has_nothing = [](const Member* shard) {
    return shard != nullptr && shard->order_sequence > 0 && !shard->report.has_holding();
  };
  if (succeeds_) return !std::ranges::all_of(roster_.seats(), has_nothing);
  return standpoint() != nullptr;
}

bool Recovery::Follow(const Stepper& stepper) {
  return standpoint_ && saver_.saved() &&
         pawl::Follow(*standpoint_, stepper, *admission_.plan(), roster_, saver_.saved()->state);
}

void Recovery::GiveUpSteps() {
  if (standpoint_) ++rollbacks_;
  standpoint_.reset();
}

void Recovery::Begin(bool with_twins) {
  phase_.Become(with_twins ? RecoveryPhase::kGathering : RecoveryPhase::kFinding);
  knows_checkpoint_ = false;
  ++number_;
  last_order_ = orders_.latest();
  complete_since_.reset();
  living_.reset();
  saver_.Abandon();
}

Status Recovery::Adopt(const RunStore::Start& start) {
  PAWL_RETURN_IF_ERROR(start.status);
  trusted_steps_.reset();
  knows_checkpoint_ = true;
  record_ = start.record;
  rollbacks_ = record_.rollbacks();
  continued_ = start.continued;
  continued_files_ = start.continued_files;
  const std::optional<proto::Manifest>& manifest = start.manifest;
  // After damage, steps that were first taken under an earlier job are taken again under this one.
  if (manifest && manifest->step() < saver_.saved_step()) {
    PAWL_ASSIGN_OR_RETURN(const auto changes, CompareJobs(manifest->job(), admission_.job()));
    for (const JobChange& change : changes) {
      outbox_.Note(fmt::format("since step {}, {}", manifest->step(), change.line));
    }
  }
  if (manifest) saver_.SetSaved(Saved{TrainState::Of(*manifest), manifest->digest()});
  if (!admission_.open()) {
    PAWL_ASSIGN_OR_RETURN(const auto changes, admission_.Open(manifest));
    succeeds_ = manifest && start.record.recent_losses() > 0;
    if (succeeds_) NoteLoss(0);
    saver_.SetRecentLosses(start.record.recent_losses());
    outbox_.Emit(proto::Event::RUN_STARTED).set_step(saver_.saved_step());
    for (const JobChange& change : changes) outbox_.Note(change.line);
  }
  phase_.Become(RecoveryPhase::kGathering);
  return {};
}

std::vector<proto::DataFile> Recovery::FilesAfter(uint64_t count) const {
  const auto& begun = record_.begun_files();
  if (count < record_.files_before() ||
      count - record_.files_before() >= static_cast<uint64_t>(begun.size()))
    return {};
  return {begun.begin() + static_cast<int>(count - record_.files_before()), begun.end()};
}

Recovery::Gathering Recovery::TryBeginGeneration(Time now) {
  const auto answers = [](const Member* shard) { return shard != nullptr && shard->reachable; };
  bool complete = admission_.plan() != nullptr;
  for (uint32_t index = 0; index < roster_.shards(); ++index) {
    if (!answers(roster_.shard(index)) && answers(roster_.twin(index))) roster_.SwapTwins(index);
    complete = complete && answers(roster_.shard(index));
  }
  if (!complete) return Gathering::kPending;
  if (plan_hash_.empty()) plan_hash_ = HashOfPlan(*admission_.plan());
  if (!complete_since_) complete_since_ = now;
  // The first generation should be safe from its first step.
  if (!generation_.has_counter() && !std::ranges::all_of(roster_.seats(), answers) &&
      now - *complete_since_ < timing_.heartbeat_timeout) {
    return Gathering::kPending;
  }
  if (admission_.plan()->FailsOver() && (succeeds_ || standpoint() != nullptr)) {
    living_ = MakeSurvivors().Find();
    if (AwaitsMembers(now - *complete_since_)) return Gathering::kPending;
  }
  if (!knows_checkpoint_ && !(living_ && living_->shards_hold_it))
    return Gathering::kNeedsCheckpoint;
  if (!generation_.has_counter()) WarnOfFirstGeneration();
  ChooseRoles();
  BeginGeneration(now);
  return Gathering::kDone;
}

Survivors Recovery::MakeSurvivors() const {
  return {roster_,
          *admission_.plan(),
          saver_.saved()->state,
          {plan_hash_, rollbacks_, last_order_, standpoint()}};
}

bool Recovery::AwaitsMembers(Duration waited) const {
  const Survivors survivors = MakeSurvivors();
  const Plan& plan = *admission_.plan();
  // A worker can add nothing to a step that the shards or this coordinator know to be the latest.
  const bool needs_workers =
      plan.replicated() && !(living_ && (standpoint_ ? living_->state.step == StepOf(*standpoint_)
                                                     : living_->shards_hold_it));
  // One that is busy tells when it is through, and one that is dead is soon dismissed.
  const Duration patience =
      living_ ? timing_.shard_timeout : std::max(timing_.shard_timeout, timing_.startup_timeout);
  for (const auto& [id, member] : roster_.members()) {
    if (!survivors.HasTold(member) && (member.shard || needs_workers) && waited < patience)
      return true;
  }
  // A twin on another host may be slow to find a new coordinator.
  if (succeeds_ && !living_ && waited < timing_.shard_timeout &&
      std::ranges::count(roster_.seats(), nullptr) > 0) {
    return true;
  }
  return succeeds_ && needs_workers && waited < timing_.heartbeat_timeout &&
         survivors.MayLackWorkers();
}

void Recovery::WarnOfFirstGeneration() const {
  const auto holds = [](const Member* shard) {
    return shard != nullptr && shard->report.has_holding();
  };
  if (!living_ && std::ranges::any_of(roster_.seats(), holds)) {
    outbox_.Note(
        "the run returns to its checkpoint, since the living shards hold only a part of a later "
        "step, or one of another job, or one that was given up");
  }
  std::vector<std::string> missing;
  for (uint32_t index = 0; admission_.plan()->has_twins() && index < roster_.shards(); ++index) {
    if (roster_.twin(index) == nullptr)
      missing.push_back(ShardLabel(index, 1 - roster_.shard(index)->replica));
  }
  if (missing.empty()) return;
  outbox_.Note(fmt::format(
      "warning: the run goes on without shard {}, and a shard that has no twin cannot fail over",
      ListFew(missing)));
}

void Recovery::ChooseRoles() {
  first_twins_.clear();
  for (uint32_t index = 0; index < roster_.shards(); ++index) {
    const Member* twin = roster_.twin(index);
    if (twin == nullptr || !twin->reachable) continue;
    if (!living_ || !living_->shards_hold_it) {
      if (twin->replica == 0) roster_.SwapTwins(index);
      if (!living_) first_twins_.push_back(roster_.twin(index)->id);
      continue;
    }
    const auto holds = [&](const Member* shard) {
      return MakeSurvivors().CanReach(shard, living_->standpoint);
    };
    // The one that has served has what the next save builds on, and the sums that replicas need.
    if (holds(twin) && (!holds(roster_.shard(index)) || twin->report.holding().served()))
      roster_.SwapTwins(index);
    if (holds(roster_.twin(index))) first_twins_.push_back(roster_.twin(index)->id);
  }
}

void Recovery::BeginGeneration(Time now) {
  setup_.Clear();
  for (uint32_t index = 0; index < roster_.shards(); ++index)
    *setup_.add_shards() = roster_.shard(index)->endpoint;
  *setup_.mutable_job() = admission_.job();
  if (continued_) setup_.mutable_job()->mutable_model()->set_continue_from(*continued_);
  setup_.set_parcel_elements(admission_.parcel_elements());
  if (saver_.saved()) setup_.set_checkpoint_name(StepName(saver_.saved_step()));
  generation_.set_coordinator(coordinator_);
  generation_.set_counter(number_);
  phase_.Become(RecoveryPhase::kLoading);
  load_began_ = now;
  succeeds_ = false;
  if (!admission_.plan()->FailsOver()) return;
  standpoint_ = living_ ? living_->standpoint : proto::Standpoint();
  standpoint_->set_plan_hash(plan_hash_);
  standpoint_->set_rollbacks(rollbacks_);
  HandOver(*standpoint_, generation_);
}

Recovery::Load Recovery::CheckLoad() {
  Load load = Load::kDone;
  for (uint32_t index = 0; index < roster_.shards(); ++index) {
    const proto::ShardReport& report = roster_.shard(index)->report;
    if (!InGeneration(*roster_.shard(index))) return Load::kPending;
    if (report.state() == proto::ShardReport::AWAITING_WEIGHTS) {
      load = Load::kNeedsInitialWeights;
    } else if (report.state() != proto::ShardReport::SERVING || report.step() != first_step()) {
      return Load::kPending;
    }
  }
  if (load != Load::kDone) return load;
  phase_.Become(RecoveryPhase::kRunning);
  if (!living_ && saver_.saved()) outbox_.Emit(proto::Event::RESUMED).set_step(first_step());
  for (const uint32_t shard : std::exchange(lost_shards_, {})) {
    if (living_) EmitFailover(outbox_, shard, first_step());
  }
  return load;
}

void Recovery::Describe(const Member& member, proto::Order& order) const {
  if (!in_generation()) {
    if (!succeeds_ && !standpoint_ && admission_.open()) order.set_roll_back(true);
    return;
  }
  if (member.shard && !member.reachable) return;
  *order.mutable_generation() = generation_;
  if (InGeneration(member)) return;
  proto::Setup& setup = *order.mutable_setup() = setup_;
  order.set_run_id(admission_.run_id());
  if (!member.shard) return;
  *setup.mutable_model() = admission_.plan()->model;
  setup.set_twin(&member != roster_.shard(*member.shard));
  if (living_ && living_->shards_hold_it &&
      (!setup.twin() || std::ranges::count(first_twins_, member.id) > 0)) {
    setup.set_source(proto::Setup::HOLDING);
  } else if (setup.twin()) {
    return setup.set_source(proto::Setup::FEED);
  }
  if (living_) *setup.mutable_standpoint() = *standpoint_;
}

void EmitFailover(Outbox& outbox, uint32_t shard, uint64_t step) {
  proto::Event& event = outbox.Emit(proto::Event::FAILED_OVER);
  event.set_shard(shard);
  event.set_step(step);
}

}  // namespace pawl
