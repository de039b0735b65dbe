#include "tests/sim/referee.h"

#include <algorithm>
#include <cstring>

#include "common/run_folder/event_log.h"
#include "common/run_folder/run_record.h"
#include "ps/checkpoint/format/verify.h"

namespace pawl::sim {
namespace {

bool SameBits(std::span<const float> a, std::span<const float> b) {
  return std::ranges::equal(std::as_bytes(a), std::as_bytes(b));
}

}  // namespace

Referee::Referee(const Scenario& scenario, const Scheduler& scheduler, Tally& tally, bool verbose)
    : scenario_(scenario), scheduler_(scheduler), tally_(tally), verbose_(verbose) {}

void Referee::Expect(bool holds, std::string_view rule) {
  if (holds || !violation_.empty()) return;
  violation_ = fmt::format("at {:.3f}s: {}", ToSeconds(scheduler_.now().time_since_epoch()), rule);
}

void Referee::Count(const std::string& what) {
  ++tally_[what];
  link_broke_ = link_broke_ || what == "connection reset" || what == "fault: short outage";
  Trace("*", what);
}

void Referee::Trace(std::string_view who, std::string_view line) const {
  if (!verbose_) return;
  fmt::print("{:8.3f} {:12} {}\n", ToSeconds(scheduler_.now().time_since_epoch()), who, line);
}

void Referee::OnLog(std::string_view who, const Outbox::LogEntry& entry) {
  if (const auto* event = std::get_if<proto::Event>(&entry)) {
    if (verbose_) Trace(who, DescribeEvent(*event));
    return OnEvent(*event);
  }
  const auto& note = std::get<std::string>(entry);
  Trace(who, note);
  if (note.find("asks a worker") != std::string::npos) ++tally_["frozen chunk lost"];
  if (note.find("no worker is left") != std::string::npos) ++tally_["every replica lost"];
  if (note.find("for the store") != std::string::npos) ++tally_["wait for the store"];
  if (note.find("finishing early") != std::string::npos) ++tally_["out of patience"];
  may_lack_best_ = may_lack_best_ || note.find("as the best") != std::string::npos;
  if (note.find("tasks in a row") != std::string::npos) ++tally_["worker on trial"];
  if (lied_ &&
      note.find("vouches for what " + scenario_.bad_worker->name + " ") != std::string::npos)
    warned_of_liar_ = true;
  if (note.find("set aside") != std::string::npos) {
    ++tally_["set aside"];
    Expect(damage_allowed_, "a checkpoint was not whole: " + note);
  }
  Expect(note.find("dropped") == std::string::npos && note.find("falls back") == std::string::npos,
         note);
}

void Referee::OnMessage(const proto::Envelope& header) {
  const proto::Push& push = header.push();
  if (push.has_segment()) Count(push.lent() ? "lent push" : "borrowed push");
  if (push.level() > 0) Count("pre-summed push");
  if (header.push_ack().declined()) Count("declined push");
  if (header.feed_piece().has_store()) Count("rows copied");
  if (header.feed_request().again()) Count("feed sent again");
  if (header.report().shard().feed_full()) Count("feed full");
  if (header.order().replica().restore().keep()) Count("replica kept");
  if (const proto::Setup& setup = header.order().setup(); setup.has_standpoint())
    Count(setup.source() == proto::Setup::HOLDING ? "shard goes on" : "shard skips ahead");
  if (header.has_lookup()) Count("lookup");
  if (header.lookup().parts_size() > 1) Count("lookup of several parts");
  if (header.lookup().parts_size() > 0 && header.lookup().parts(0).tables_size() > 1)
    Count("lookup of several tables");
  if (header.rows().has_shared()) Count("shared answer");
  if (push.has_shared_rows()) Count("shared rows pushed");
  if (header.snapshot_reply().gone()) Count("snapshot gone");
  if (header.has_snapshot_request() && header.snapshot_request().snapshot() > 0)
    Count(header.snapshot_request().has_state_bytes() ? "snapshot uploaded"
                                                      : "snapshot downloaded");
  if (header.order().replica().records_size() > 3) Count("replica far behind");
  if (header.frozen_reply().has_position()) Count("frozen parcel pulled");
  if (header.report().shard().save().saved().frozen_inherited()) Count("frozen chunks linked");
  if (header.report().shard().save().saved().rows().layers_size() > 1) Count("incremental save");
  const proto::Task& task = header.order().task();
  if (task.has_turn()) Count(task.turn().attempt() > 0 ? "turn after a broken one" : "turn");
  if (task.audit() == proto::Task::DRY_RUN) Count("dry run");
  if (task.has_batch() && !task.has_kind()) Count("withdrawn batch");
}

void Referee::OnEvent(const proto::Event& event) {
  using proto::Event;
  std::string name = Event::Kind_Name(event.event());
  if (event.has_reason()) name += " " + ReasonName(event.reason());
  ++tally_[name];
  if (scenario_.model.hears_events()) emitted_.push_back(DescribeEvent(event));

  const bool one_shard = scenario_.weather == Scenario::Weather::kOneShard;
  const std::string shard = "shard-" + ShardLabel(event.shard(), event.replica());
  switch (event.event()) {
    case Event::SHARD_JOINED:
      joined_shards_.insert(shard);
      break;
    case Event::WORKER_LEFT:
      unheard_goodbyes_.erase(event.worker());
      break;
    case Event::SHARD_LOST:
      joined_shards_.erase(shard);
      if (one_shard) break;
      [[fallthrough]];
    case Event::WORKER_EVICTED:
      if (unheard_goodbyes_.erase(event.worker()) > 0 && link_broke_) break;
      Expect(scenario_.weather == Scenario::Weather::kEverything || IsBad(event.worker()),
             "a healthy member was blamed: " + DescribeEvent(event));
      break;
    case Event::AUDIT_FAILED:
      // One name is a conviction. With more, nobody could be outvoted.
      Expect(lied_ && std::ranges::any_of(event.workers(), [&](auto& name) { return IsBad(name); }),
             "an audit blamed a healthy worker: " + DescribeEvent(event));
      if (event.workers_size() == 1) ++tally_["conviction"];
      liar_convicted_ = liar_convicted_ || (event.workers_size() == 1 && !warned_of_liar_);
      break;
    case Event::NOT_REPEATABLE:
      // With no majority against it, a liar looks like a job that does not repeat.
      Expect(lied_ && event.detail().starts_with(scenario_.bad_worker->name + " "),
             DescribeEvent(event));
      warned_of_liar_ = true;
      break;
    case Event::REPLICA_DIFFERS:
      Expect(false, DescribeEvent(event));
      break;
    case Event::RUN_FAILED:
      Expect(scheduler_.now() < failures_until_, DescribeEvent(event));
      break;
    case Event::RUN_STARTED:
    case Event::RESUMED:
      Expect(damage_allowed_ || lied_ || event.step() >= saved_step_,
             "a complete checkpoint was lost");
      next_step_event_ = event.step() + 1;
      break;
    case Event::FAILED_OVER:
      Expect(damage_allowed_ || lied_ || event.step() >= saved_step_,
             "a failover passed a checkpoint");
      next_step_event_ = event.step() + 1;
      break;
    case Event::STEP:
      Expect(!one_shard || event.step() > std::exchange(highest_step_event_, event.step()),
             "a committed step was repeated");
      // A skipped step has no event. In async mode it may be any.
      if (next_step_event_ && scenario_.nan_step &&
          (scenario_.async() ? event.step() > *next_step_event_
                             : *next_step_event_ - 1 == *scenario_.nan_step)) {
        ++*next_step_event_;
      }
      while (scenario_.weighted && next_step_event_ && *next_step_event_ < event.step() &&
             scenario_.TotalWeight(Batching(scenario_.job, scenario_.model.samples()),
                                   *next_step_event_ - 1) == 0) {
        ++tally_["step of weight 0"];
        ++*next_step_event_;
      }
      Expect(
          !scenario_.async() || static_cast<double>(event.step() - 1) - event.metrics(0).value() <=
                                    scenario_.job.train().max_staleness(),
          "a gradient was too stale");
      Expect(event.step() == next_step_event_, "a step was left out or committed twice");
      next_step_event_ = event.step() + 1;
      break;
    case Event::EVAL:
      // Each worker reports the mean of its samples' numbers.
      Expect(event.metrics_size() == 2 &&
                 std::abs(event.metrics(0).value() -
                          static_cast<double>(scenario_.model.eval_samples() - 1) / 2) < 1e-9,
             "an evaluation did not count each sample once");
      break;
    case Event::CHECKPOINT:
      saved_step_ = event.step();
      Expect(!oracle_ || scenario_.async() || lied_ ||
                 event.digest() == oracle_->DigestAt(event.step()) ||
                 event.digest() == oracle_->DigestAt(event.step(), /*evaluated=*/false),
             "a checkpoint differs from the fault-free run's");
      break;
    case Event::CHECKPOINT_FAILED:
      if (!event.cause().starts_with("a shard was lost")) break;
      ++tally_["save cut short"];
      Expect(damage_allowed_ || lied_ || saved_step_ < event.step(),
             "a save that succeeded was called lost");
      break;
    default:
      break;
  }
}

void Referee::OnHeard(const std::vector<proto::Event>& events) {
  for (const proto::Event& event : events)
    Trace("on_event", heard_.emplace_back(DescribeEvent(event)));
  tally_["event heard"] += events.size();
}

void Referee::OnCoordinatorStarted(Incarnation coordinator) {
  coordinators_.push_back(coordinator);
  joined_shards_.clear();
}

bool Referee::AllShardsHaveJoined() const {
  const proto::ClusterSettings& cluster = scenario_.job.cluster();
  return joined_shards_.size() == size_t{cluster.shards()} * cluster.replicas();
}

void Referee::CheckWeights(uint64_t step, std::span<const float> weights) {
  if (lied_ || (scenario_.async() && step != scenario_.job.train().steps())) return;
  if (!oracle_) {
    oracle_.emplace(scenario_, SameBits(weights, Oracle(scenario_, 0).PulledAt(step)) ? 0 : 1);
    if (!furthest_step_.empty()) first_to_train_ = furthest_step_.rbegin()->first;
  }
  Expect(SameBits(weights, oracle_->PulledAt(step)),
         "a worker got other weights than in the fault-free run");
}

void Referee::CheckFinalWeights(std::span<const float> weights) {
  CheckWeights((oracle_ ? oracle_->last_step() : Oracle(scenario_, 0).last_step()), weights);
}

void Referee::CheckFrozen(const FrozenBytes& frozen) {
  Expect(frozen == (oracle_ ? oracle_->frozen() : InitialFrozenBytes(scenario_, 0)),
         "a worker has other frozen tensors than the run");
}

bool Referee::IsPast(const proto::Generation& generation, uint64_t step) {
  return furthest_step_[Rank(generation)] > step;
}

void Referee::CheckShard(Incarnation id, Shard& shard, const Layout& layout, uint32_t index,
                         const proto::Generation* pushed) {
  if (pushed != nullptr && !SameGeneration(*pushed, shard.generation())) {
    ++tally_["push of another generation"];
    for (const auto& action : shard.outbox().network) {
      const auto* send = std::get_if<Outbox::Send>(&action);
      Expect(send == nullptr || !send->message.header.has_push_ack(),
             "a shard took a push of another generation");
    }
  }
  if (!shard.generation().has_counter()) return;
  ShardView& view = shards_[id];
  const GenerationRank generation = Rank(shard.generation());
  Expect(generation >= view.generation, "a shard went back to an earlier generation");
  if (generation != view.generation) view = {generation};

  const Parameters* parameters = shard.parameters();
  if (parameters == nullptr) return;
  if (parameters->step() != view.step) {
    uint64_t& furthest = furthest_step_[generation];
    Expect(shard.is_twin() || parameters->step() >= furthest,
           "shards are more than one step apart");
    furthest = std::max(furthest, parameters->step());
    view.step = parameters->step();
    view.unchecked = layout.ParcelsOf(index);
  }
  if (!oracle_ || scenario_.async() || lied_ || parameters->awaiting_weights() ||
      scenario_.model.replicated()) {
    return;
  }
  // A shard that was cut off may still hold another worker's initial weights, which no task saw.
  if (parameters->step() == 0 && generation < first_to_train_) return;
  const std::vector<float>* expected = oracle_->WeightsAt(parameters->step());
  std::erase_if(view.unchecked, [&](uint32_t parcel_index) {
    const Parcel& parcel = layout.parcels()[parcel_index];
    const auto weights = parameters->Peek(parcel);
    Expect(expected != nullptr &&
               (!weights || SameBits(*weights, parcel.In({}, std::span(*expected)))),
           "a shard lost an update, or applied one twice");
    return weights.has_value();
  });
}

void Referee::CheckStore(MemoryStore& store) {
  if (!scenario_.job.checkpoint().has_store()) return;
  Expect(store.Missing(HomeOf(scenario_.job)).empty(), "the store lists half a checkpoint");
}

void Referee::CheckEnd(Storage storage) {
  Expect(had_finale_ == scenario_.model.has_finale(), "the run finished without its finale");
  if (scenario_.weather == Scenario::Weather::kCalm && !scenario_.bad_worker)
    Expect(heard_ == emitted_, "the program did not hear each event once, and in order");
  if (!scenario_.job.checkpoint().keep_best() || may_lack_best_ || damage_allowed_ || !oracle_ ||
      lied_)
    return;
  const Result<Checkpoint> best = VerifyCheckpoint(storage, HomeOf(scenario_.job) / kBestName);
  Expect(best.ok() && best->manifest.digest() == oracle_->DigestAt(*oracle_->best_step()),
         "the best checkpoint is not that of the best evaluation");
  ++tally_["best kept"];
}

void Referee::CheckResult(const std::string& digest, Storage storage) {
  if (digest != "none") CheckEnd(storage);
  if (scenario_.async()) {
    // The damage may have come after the end.
    const Result<Checkpoint> newest = VerifyCheckpoint(storage, HomeOf(scenario_.job));
    const bool lost = !newest.ok() || newest->manifest.digest() != digest;
    if (damage_allowed_ && digest != "none" && lost) return;
    return Expect(Oracle(scenario_, 0).HasFinalWeights(storage),
                  "a batch did not count exactly once");
  }
  if (lied_) ++tally_[warned_of_liar_ ? "liar named, and not convicted" : "lies undone"];
  // A conviction undoes every lie, unless its coordinator dies first or its checkpoint is damaged.
  const bool undone = liar_convicted_ && coordinators_.size() == 1 && !damage_allowed_;
  if (warned_of_liar_ && !undone && digest != "none") return;
  Expect(oracle_ && digest == oracle_->DigestAt(oracle_->last_step()),
         "the run ended with another digest than the fault-free run");
}

Referee::GenerationRank Referee::Rank(const proto::Generation& generation) const {
  return {std::ranges::find(coordinators_, generation.coordinator()) - coordinators_.begin(),
          generation.counter()};
}

}  // namespace pawl::sim
