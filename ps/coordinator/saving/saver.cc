#include "ps/coordinator/saving/saver.h"

#include <glog/logging.h>

#include <algorithm>

namespace pawl {
namespace {

constexpr int kTriesOfRequiredSave = 3;
constexpr Duration kLongestRetryPause = std::chrono::seconds(10);
// After one loss; each further one divides it by four.
constexpr Duration kEarlySave = std::chrono::seconds(4);
constexpr uint32_t kMostLosses = 8;
// How long before a save the shards begin to make room for its snapshot.
constexpr double kLeadSeconds = 1;
constexpr double kPreparedWeightsPerSecond = 50e6;

}  // namespace

Saver::Saver(Outbox& outbox, const Timing& timing, std::shared_ptr<RunStore> store,
             Incarnation coordinator)
    : outbox_(outbox), timing_(timing), store_(std::move(store)), coordinator_(coordinator) {}

void Saver::BeginGeneration(Time now, std::shared_ptr<const Plan> plan, SaveSource* source) {
  plan_ = std::move(plan);
  source_ = source;
  started_ = now;
  ++generations_;
  tried_.reset();
  result_failed_.reset();
  blind_.reset();
  diverged_ = {};
  held_since_.reset();
  save_soon_ = near_ = false;
  pace_start_.reset();
  NoteRunning();
  // The last coordinator may have died before it had kept the best.
  if (saved_ && plan_->job.checkpoint().keep_best()) Tidy();
}

void Saver::Abandon() {
  news_ = news_ || save_.has_value();
  save_.reset();
}

void Saver::NameLostSave(uint64_t step) {
  const uint64_t every = plan_->job.checkpoint().every_steps();
  if (every == 0 || step == 0) return;
  const uint64_t due = (step - 1) / every * every;
  if (due <= saved_step() || due == told_step_) return;
  EmitFailure(due,
              Status::Failed("a shard was lost during its save, and the run is past that step"));
}

void Saver::SetRecentLosses(uint32_t losses) { recent_losses_ = std::min(losses, kMostLosses); }

void Saver::NoteFiles(std::span<const proto::DataFile> files) {
  constexpr size_t kMostNoted = 1000;
  const size_t before = files.size() - std::min(files.size(), kMostNoted);
  outbox_.OnDisk(kForegroundLane,
                 [store = store_, before,
                  latest = std::vector(files.begin() + static_cast<ptrdiff_t>(before),
                                       files.end())] { store->NoteFiles(latest, before); });
}

void Saver::SaveIfDue(Time now, const TrainState& state) {
  if (IsSaved(state)) save_soon_ = false;
  near_ = IsNear(now, state.step);
  if (busy() || !IsNew(state)) return;
  if (save_soon_ || IsScheduled(state) || now - started_ >= Interval()) Start(now, state);
}

Duration Saver::Interval() const {
  const Duration interval = FromSeconds(plan_->job.checkpoint().interval());
  if (recent_losses_ == 0) return interval;
  return std::min(interval / 2, kEarlySave) / (1 << (2 * (recent_losses_ - 1)));
}

bool Saver::IsNear(Time now, uint64_t step) {
  if (!pace_start_) pace_start_ = {now, step};
  const double step_seconds =
      ToSeconds(now - pace_start_->first) / static_cast<double>(step - pace_start_->second + 1);
  const double lead = kLeadSeconds + static_cast<double>(plan_->layout.elements()) /
                                         plan_->layout.shards() / kPreparedWeightsPerSecond;
  const auto is_near = [&](uint64_t every) {
    return every > 0 && static_cast<double>(every - 1 - (step + every - 1) % every) * step_seconds <
                            lead + step_seconds;
  };
  return ToSeconds(Interval() - (now - started_)) < lead ||
         is_near(plan_->job.checkpoint().every_steps()) ||
         (plan_->job.checkpoint().keep_best() && is_near(plan_->job.train().eval_every_steps()));
}

bool Saver::Holds(Time now, const TrainState& state) {
  // A loss would end the save, and a run that fails over never returns to this step.
  if (plan_->FailsOver() && IsBest(state) && !IsSaved(state) && busy() && timed_out_ <= started_)
    return true;
  if (!IsScheduled(state) || !IsNew(state)) return false;
  if (!held_since_) held_since_ = now;
  return true;
}

std::optional<Status> Saver::Require(Time now, const TrainState& state) {
  const uint64_t step = state.step;
  if (IsSaved(state)) return Status();
  if (busy()) return std::nullopt;
  if (!diverged_.ok()) return diverged_;
  // A stop cuts the wait for the result short, but the disk may have been freed since the last try.
  if (std::exchange(result_failed_, std::nullopt)) tries_ = kTriesOfRequiredSave - 1;
  if (tried_ == state.moment() && tries_ >= kTriesOfRequiredSave) {
    return Status::Failed(fmt::format("could not save step {}: {}", step, last_failure_.message()));
  }
  if (tried_ != state.moment() || now - started_ > timing_.grace) Start(now, state);
  return std::nullopt;
}

std::optional<Status> Saver::RequireResult(Time now, const TrainState& state) {
  const uint64_t step = state.step;
  if (IsSaved(state)) return Status();
  if (busy()) return std::nullopt;
  if (tried_ != state.moment()) return Require(now, state);
  if (!result_failed_) {
    result_failed_ = now;
    outbox_.Note(
        fmt::format("warning: the run has trained to its end but is not saved; trying for up to {} "
                    "(faults.give_up_after), so there is time to free or mend the disk",
                    FormatDuration(timing_.give_up_after)));
  }
  const Duration waited = now - *result_failed_;
  if (waited >= timing_.give_up_after && tries_ >= kTriesOfRequiredSave) {
    return Status::Failed(fmt::format("could not save step {} within {}: {}", step,
                                      FormatDuration(timing_.give_up_after),
                                      last_failure_.message()));
  }
  const Duration pause = std::min(
      {std::max(timing_.grace, waited / 4), kLongestRetryPause, timing_.give_up_after / 4});
  if (now - started_ > pause) Start(now, state);
  return std::nullopt;
}

void Saver::OnReport(Time now, uint32_t shard, const proto::ShardReport::Save& report) {
  if (!save_ || !save_->folder || report.id() != save_->id) return;
  if (report.has_failure()) return OnShardFailure(shard, FromFailure(report.failure()));
  if (report.bytes() > save_->bytes[shard]) {
    save_->bytes[shard] = report.bytes();
    advanced_ = now;
  }
  if (!report.has_saved() || save_->written[shard]) return;
  save_->written[shard] = report.saved();
  advanced_ = now;
  if (std::ranges::all_of(save_->written, [](const auto& one) { return one.has_value(); }))
    Publish();
}

void Saver::OnShardFailure(uint32_t shard, const Status& failure) {
  const uint64_t step = save_->state.step;
  const Status cause = failure.Within(fmt::format("shard {}", shard));
  if (failure.code() == Status::Code::kBadInput) {
    diverged_ = Status::Failed(fmt::format(
        "could not save step {}: {}; no later step could be saved either, so lower optimizer.lr or "
        "the size of the gradients, as with train.clip_norm",
        step, cause.message()));
  } else if (failure.code() == Status::Code::kNotFound) {
    // It comes before the folder is cleared away, and no save starts until it is answered.
    ++disk_jobs_;
    outbox_.OnDisk(
        kForegroundLane, [store = store_, folder = *save_->folder] { return store->Sees(folder); },
        [this, generation = generations_, blind = BlindShard{shard, failure.message()}](bool seen) {
          --disk_jobs_;
          if (seen && generation == generations_) blind_ = blind;
        });
  }
  Fail(step, cause);
}

void Saver::Tick(Time now) {
  if (const uint64_t reads = store_->reads(); std::exchange(store_reads_, reads) != reads) {
    advanced_ = now;
  }
  if (!busy() || now - std::max(advanced_, timed_out_) <= timing_.shard_timeout) return;
  timed_out_ = now;
  if (!save_) {
    // Nothing can be saved until it does, so this is said again and again.
    return EmitFailure(started_step_, Status::Failed(fmt::format("{} has not answered for {}",
                                                                 plan_->job.checkpoint().has_store()
                                                                     ? "the store"
                                                                     : "the disk of the run folder",
                                                                 FormatDuration(now - advanced_))));
  }
  const auto slow = std::ranges::find_if(save_->written, [](const auto& one) { return !one; });
  const std::string who =
      save_->folder ? fmt::format("shard {}", slow - save_->written.begin()) : "the coordinator";
  Fail(save_->state.step, Status::Failed(fmt::format("{} wrote nothing for {}", who,
                                                     FormatDuration(now - advanced_))));
}

void Saver::Describe(proto::ShardOrder& order) const {
  if (near_) order.set_save_near(true);
  if (!save_) return;
  proto::ShardOrder::Save& save = *order.mutable_save();
  save.set_id(save_->id);
  save.set_step(save_->state.step);
  save.set_published_id(published_id_);
  if (save_->folder) save.set_folder_name(save_->folder->filename().string());
}

bool Saver::IsSaved(const TrainState& state) const {
  return saved_ && saved_->state.moment() == state.moment();
}

bool Saver::IsNew(const TrainState& state) const {
  return tried_ != state.moment() && !IsSaved(state);
}

bool Saver::IsScheduled(const TrainState& state) const {
  const uint64_t every = plan_->job.checkpoint().every_steps();
  return (every > 0 && state.step % every == 0) || IsBest(state);
}

bool Saver::IsBest(const TrainState& state) const {
  return plan_->job.checkpoint().keep_best() && state.steering.has_best_step() &&
         state.steering.best_step() == state.step;
}

void Saver::Start(Time now, const TrainState& state) {
  const uint32_t shards = plan_->layout.shards();
  CHECK(!busy());
  if (source_ != nullptr && !source_->Prepare()) {
    if (!held_since_) held_since_ = now;
    return;
  }
  save_ = {++last_id_, state, now - std::exchange(held_since_, std::nullopt).value_or(now)};
  save_->bytes.resize(shards);
  save_->written.resize(shards);
  tries_ = tried_ == state.moment() ? tries_ + 1 : 1;
  tried_ = state.moment();
  started_step_ = state.step;
  started_ = advanced_ = now;
  save_soon_ = false;
  news_ = true;
  ++disk_jobs_;
  outbox_.OnDisk(
      kForegroundLane,
      [store = store_, tag = fmt::format("{:016x}-{}", coordinator_, last_id_)] {
        return store->BeginSave(tag);
      },
      [this, id = last_id_](Result<Path> folder) {
        --disk_jobs_;
        if (!save_ || save_->id != id) return;
        if (!folder.ok()) return Fail(save_->state.step, folder.status());
        save_->folder = *std::move(folder);
        news_ = true;
      });
}

void Saver::Publish() {
  Save save = *std::exchange(save_, std::nullopt);
  told_step_ = save.state.step;
  std::vector<proto::SavedShard> shards;
  shards.reserve(save.written.size());
  for (auto& written : save.written) shards.push_back(*std::move(written));
  news_ = true;
  ++disk_jobs_;
  outbox_.OnDisk(
      kForegroundLane,
      [store = store_, plan = plan_, folder = *save.folder, state = save.state,
       shards = std::move(shards)] { return store->Publish(folder, *plan, state, shards); },
      [this, id = save.id, step = save.state.step, stall = save.stall](Result<Saved> saved) {
        --disk_jobs_;
        if (!saved.ok()) return Fail(step, saved.status());
        saved_ = *std::move(saved);
        published_id_ = id;
        gained_ = true;
        proto::Event& event = outbox_.Emit(proto::Event::CHECKPOINT);
        event.set_step(step);
        event.set_digest(saved_->digest);
        event.set_stall_ms(ToSeconds(stall) * 1e3);
        event.set_bytes_written(saved_->bytes_written);
        event.mutable_tables()->Add(saved_->tables.begin(), saved_->tables.end());
        if (recent_losses_ > 0) --recent_losses_;
        NoteRunning();
        Tidy();
      });
}

void Saver::Tidy() {
  outbox_.OnDisk(
      kForegroundLane,
      [store = store_, settings = plan_->job.checkpoint(), state = saved_->state] {
        return store->Tidy(settings, state);
      },
      [this](const Status& tidied) {
        if (!tidied.ok()) outbox_.Note("warning: " + tidied.message());
      });
}

void Saver::EmitFailure(uint64_t step, const Status& cause) {
  last_failure_ = cause;
  told_step_ = step;
  proto::Event& event = outbox_.Emit(proto::Event::CHECKPOINT_FAILED);
  event.set_step(step);
  event.set_cause(cause.message());
}

void Saver::Fail(uint64_t step, const Status& cause) {
  Abandon();
  EmitFailure(step, cause);
  // What was written may be what fills the disk.
  outbox_.OnDisk(kForegroundLane, [store = store_] { store->ClearUnfinished(); });
}

// If this coordinator dies, that is one loss more.
void Saver::NoteRunning() {
  outbox_.OnDisk(kForegroundLane,
                 [store = store_, losses = recent_losses_ + 1] { store->NoteRunning(losses); });
}

}  // namespace pawl
