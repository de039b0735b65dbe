#include "ps/coordinator/narrator.h"

#include <algorithm>

#include "common/base/strings.h"

namespace pawl {
namespace {

const char* ShardActivity(const proto::ShardReport& report, bool twin) {
  switch (report.state()) {
    case proto::ShardReport::SERVING:
      return twin ? "following" : "serving";
    case proto::ShardReport::EMPTY:
    case proto::ShardReport::AWAITING_WEIGHTS:
      return "starting";
    case proto::ShardReport::LOADING:
      return twin ? "copying" : "loading";
    case proto::ShardReport::HOLDING:
      return "holding";
    case proto::ShardReport::LOAD_FAILED:
      return "failed";
    case proto::ShardReport::STATE_UNKNOWN:
      break;
  }
  return "unknown";
}

}  // namespace

std::string Narrator::WaitingFor(Time now) const {
  const RecoveryPhase phase = run_.recovery.phase();
  if (run_.end.settled()) return "the processes to end";
  if (phase == RecoveryPhase::kFinding) return "the disk of the run folder, or its store";

  std::vector<std::string> shards;
  for (uint32_t index = 0; index < run_.roster.shards(); ++index) {
    const Member* shard = run_.roster.shard(index);
    bool awaited = shard == nullptr || !shard->reachable;
    if (phase == RecoveryPhase::kLoading) {
      awaited = !run_.recovery.InGeneration(*shard) ||
                shard->report.state() < proto::ShardReport::AWAITING_WEIGHTS;
    } else if (phase == RecoveryPhase::kRunning) {
      awaited = now - shard->echoed > run_.timing.grace ||
                (run_.stepper->at_barrier() && !run_.stepper->IsReady(*shard));
    }
    if (awaited) shards.push_back(ShardLabel(index, shard == nullptr ? 0 : shard->replica));
  }
  if (shards.empty() && run_.twins && run_.stepper->at_barrier()) {
    for (const uint32_t index : run_.twins->Awaited())
      shards.push_back(ShardLabel(index, run_.roster.twin(index)->replica));
  }
  if (shards.empty() && phase == RecoveryPhase::kGathering && run_.admission.plan())
    return "the other twins to join, or for members to say what they hold";
  if (!shards.empty()) {
    const char* verb = phase == RecoveryPhase::kGathering ? "join"
                       : phase == RecoveryPhase::kLoading ? "load"
                                                          : "answer";
    return fmt::format("shard{} {} to {}", shards.size() > 1 ? "s" : "", ListFew(shards), verb);
  }

  if (std::string replicas = run_.replicas ? run_.replicas->WaitingFor(now) : ""; !replicas.empty())
    return replicas;
  const bool finale = run_.stepper && run_.stepper->done() && run_.board.open();
  if (run_.stepper && !finale &&
      (!run_.end.open() || !run_.saver.saved() || run_.stepper->done() ||
       (run_.stepper->at_barrier() && run_.saver.busy()))) {
    return "a checkpoint to be written";
  }
  if (!run_.enough_workers()) {
    return fmt::format("workers: {} of cluster.min_workers = {} have joined", run_.roster.workers(),
                       run_.admission.job().cluster().min_workers());
  }
  if (run_.stepper && run_.stepper->surveying() && run_.stepper->waiting_for_files())
    return "a new file in data.train";
  std::vector<std::string> current;
  std::vector<std::string> superseded;
  for (const auto& [id, worker] : run_.roster.members()) {
    if (const Assignment* assignment = run_.board.TaskOf(id);
        assignment != nullptr && !assignment->awaits_turn()) {
      (assignment->current() ? current : superseded)
          .push_back(fmt::format("{} ({})", worker.name, ActivityName(worker.heartbeat)));
    }
  }
  if (current.empty()) current = std::move(superseded);
  if (current.empty()) return "a closed connection to return";
  if (finale) return ListFew(current) + " in on_finish";
  return fmt::format("{} at {}step {}", ListFew(current),
                     run_.stepper && run_.stepper->evaluating() ? "the evaluation of " : "",
                     run_.step());
}

void Narrator::Describe(Time now, proto::RunStatus& status) const {
  constexpr size_t kDismissalsShown = 64;
  status.set_step(run_.step());
  if (const auto& plan = run_.admission.plan())
    status.set_total_steps(plan->HasKnownLength() ? plan->batching.total_steps() : 0);
  if (run_.saver.saved()) status.set_checkpoint_step(run_.saver.saved_step());
  if (run_.stepper && run_.stepper->loss()) status.set_loss(*run_.stepper->loss());
  if (const auto speed = run_.stepper ? run_.stepper->times().StepsPerSecond() : std::nullopt) {
    status.set_steps_per_second(*speed);
  }
  status.set_seconds_since_step(ToSeconds(now - committed_at_));
  if (saved_at_) status.set_checkpoint_age_seconds(ToSeconds(now - *saved_at_));
  DescribeTables(status);
  if (run_.stepper && run_.stepper->waiting_for_files() && !run_.board.open())
    status.set_idle(true);
  status.set_waiting_for(WaitingFor(now));
  status.set_ending(!run_.end.open());
  if (status.ending()) {
    *status.mutable_outcome() = run_.end.ending();
    if (status.outcome().has_failure())
      status.mutable_outcome()->mutable_failure()->clear_message();
  }
  for (const auto& [id, member] : run_.roster.members()) {
    proto::RunStatus::Process& process = *status.add_members() = DescribeMember(member);
    const bool silent = now - member.heard > run_.timing.grace;
    process.set_silent(silent);
    process.set_state(
        silent         ? "silent"
        : member.shard ? ShardActivity(member.report, &member != run_.roster.shard(*member.shard))
                       : ActivityName(member.heartbeat));
    process.set_for_seconds(ToSeconds(now - (silent ? member.heard : member.activity_since)));
  }
  const std::deque<Incarnation>& dismissed = run_.roster.dismissed();
  for (size_t i = dismissed.size() - std::min(dismissed.size(), kDismissalsShown);
       i < dismissed.size(); ++i) {
    const Roster::Dismissal& dismissal = *run_.roster.FindDismissal(dismissed[i]);
    if (!dismissal.process.has_name()) continue;
    (*status.add_dismissed() = dismissal.process).set_for_seconds(ToSeconds(now - dismissal.time));
  }
}

void Narrator::DescribeTables(proto::RunStatus& status) const {
  if (!run_.stepper) return;
  // The shards' last reports may be from before the last step, or they may have gone.
  if (const std::optional<Saved>& saved = run_.saver.saved();
      saved && !saved->tables.empty() && saved->state.step == run_.step()) {
    return status.mutable_tables()->Add(saved->tables.begin(), saved->tables.end());
  }
  const auto& specs = run_.admission.plan()->model.tables();
  for (int table = 0; table < specs.size(); ++table) {
    proto::TableSize& sum = *status.add_tables();
    sum.set_name(specs[table].name());
    for (uint32_t index = 0; index < run_.roster.shards(); ++index) {
      const Member* shard = run_.roster.shard(index);
      if (shard == nullptr || table >= shard->report.tables_size()) continue;
      sum.set_rows(sum.rows() + shard->report.tables(table).rows());
      sum.set_bytes(sum.bytes() + shard->report.tables(table).bytes());
    }
  }
}

void Narrator::TellWaiting(Time now, Duration still, Outbox& outbox) {
  const Duration patience = std::min(run_.timing.stall_warning, run_.timing.heartbeat_timeout);
  const bool short_of_workers = run_.recovery.in_generation() && !run_.enough_workers();
  if (still < (short_of_workers ? run_.timing.grace : patience)) {
    next_waiting_note_ = now;
  } else if (now >= next_waiting_note_ &&
             (!run_.board.open() || short_of_workers || still > 2 * run_.timing.stall_timeout)) {
    outbox.Note(
        fmt::format("waiting for {}; giving up in {}", WaitingFor(now),
                    FormatDuration(std::max(Duration(), run_.timing.give_up_after - still))));
    next_waiting_note_ = now + std::max(patience, still);
  }
}

}  // namespace pawl
