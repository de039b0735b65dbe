#include "ps/coordinator/recovery.h"

#include "ps/checkpoint/format/names.h"

namespace pawl {

void Recovery::Begin() {
  phase_.Become(RecoveryPhase::kFinding);
  ++number_;
  saver_.Abandon();
}

Status Recovery::Adopt(const RunStore::Start& start) {
  PAWL_RETURN_IF_ERROR(start.status);
  trusted_steps_.reset();
  record_ = start.record;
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

bool Recovery::TryBeginGeneration(Time now) {
  if (!admission_.plan()) return false;
  setup_.Clear();
  for (uint32_t index = 0; index < roster_.shards(); ++index) {
    const Member* shard = roster_.shard(index);
    if (shard == nullptr || !shard->reachable) return false;
    *setup_.add_shards() = shard->endpoint;
  }
  *setup_.mutable_job() = admission_.job();
  if (continued_) setup_.mutable_job()->mutable_model()->set_continue_from(*continued_);
  setup_.set_parcel_elements(admission_.parcel_elements());
  if (saver_.saved()) setup_.set_checkpoint_name(StepName(saver_.saved_step()));
  generation_.set_coordinator(coordinator_);
  generation_.set_counter(number_);
  phase_.Become(RecoveryPhase::kLoading);
  load_began_ = now;
  return true;
}

Recovery::Load Recovery::CheckLoad() {
  Load load = Load::kDone;
  for (uint32_t index = 0; index < roster_.shards(); ++index) {
    const proto::ShardReport& report = roster_.shard(index)->report;
    if (!InGeneration(*roster_.shard(index))) return Load::kPending;
    if (report.state() == proto::ShardReport::AWAITING_WEIGHTS) {
      load = Load::kNeedsInitialWeights;
    } else if (report.state() != proto::ShardReport::SERVING ||
               report.step() != saver_.saved_step()) {
      return Load::kPending;
    }
  }
  if (load == Load::kDone) phase_.Become(RecoveryPhase::kRunning);
  return load;
}

void Recovery::Describe(const Member& member, proto::Order& order) const {
  if (!in_generation()) return;
  *order.mutable_generation() = generation_;
  if (InGeneration(member)) return;
  *order.mutable_setup() = setup_;
  order.set_run_id(admission_.run_id());
  if (member.shard) *order.mutable_setup()->mutable_model() = admission_.plan()->model;
}

}  // namespace pawl
