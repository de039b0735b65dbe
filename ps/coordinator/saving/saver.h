#ifndef PAWL_PS_COORDINATOR_SAVING_SAVER_H_
#define PAWL_PS_COORDINATOR_SAVING_SAVER_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/model/plan.h"
#include "common/protocol/machine.h"
#include "ps/coordinator/saving/run_store.h"

namespace pawl {

// Gives the shards what they are to save, where they do not always have it.
class SaveSource {
 public:
  virtual ~SaveSource() = default;

  // Whether the shards have the run as it is now. If not, it sees to that.
  virtual bool Prepare() = 0;
};

// Decides when the run is saved, and sees one save at a time through: a folder is made, the shards
// write into it, and it is published.
class Saver {
 public:
  Saver(Outbox& outbox, const Timing& timing, std::shared_ptr<RunStore> store,
        Incarnation coordinator);

  // The newest complete checkpoint.
  const std::optional<Saved>& saved() const { return saved_; }
  // 0 if there is none.
  uint64_t saved_step() const { return saved_ ? saved_->state.step : 0; }
  void SetSaved(std::optional<Saved> saved) { saved_ = std::move(saved); }

  // `source`, if there is one, lasts as long as the generation.
  void BeginGeneration(Time now, std::shared_ptr<const Plan> plan, SaveSource* source = nullptr);
  // A save that the shards are still writing can then never become a checkpoint.
  void Abandon();

  // Each recent loss brings the next save forward.
  void SetRecentLosses(uint32_t losses);
  void NoteLoss() { SetRecentLosses(recent_losses_ + 1); }
  // Save at the next chance, unless the run stands at its checkpoint.
  void SaveSoon() { save_soon_ = true; }

  // Records, sooner than a checkpoint can, the files that the run has begun.
  void NoteFiles(std::span<const proto::DataFile> files);

  // After a failover to `step`. Tells of a step of checkpoint.every_steps whose save it has ended.
  void NameLostSave(uint64_t step);

  // Starts a save if one is due and the one before it is over.
  void SaveIfDue(Time now, const TrainState& state);
  // Whether the step must not be left yet, because its save has still to begin, or must not be
  // lost.
  bool Holds(Time now, const TrainState& state);
  // For a step that must be saved. Success once it is; nothing while that is still being tried.
  // It gets a few tries.
  std::optional<Status> Require(Time now, const TrainState& state);
  // The same for the run's result, which is tried until faults.give_up_after.
  std::optional<Status> RequireResult(Time now, const TrainState& state);
  // A failure once a save has found NaN or infinity in the state, which no later step removes.
  const Status& diverged() const { return diverged_; }

  struct BlindShard {
    uint32_t shard = 0;
    std::string detail;
  };
  // A shard that could not see the folder of a save, though it was there.
  std::optional<BlindShard> TakeBlindShard() { return std::exchange(blind_, std::nullopt); }

  void OnReport(Time now, uint32_t shard, const proto::ShardReport::Save& report);
  void Tick(Time now);
  // The source has got further.
  void NoteAdvance(Time when) { advanced_ = std::max(advanced_, when); }

  bool busy() const { return save_.has_value() || disk_jobs_ > 0; }
  // When a save last began or wrote something, or a checkpoint was last being checked.
  Time advanced() const { return advanced_; }
  // Whether the shards' order has changed, or a checkpoint was gained, since the last call.
  bool TakeNews() { return std::exchange(news_, false); }
  bool TakeGain() { return std::exchange(gained_, false); }
  void Describe(proto::ShardOrder& order) const;

 private:
  struct Save {
    uint64_t id = 0;
    TrainState state;
    Duration stall{};
    std::optional<Path> folder;
    std::vector<uint64_t> bytes;  // By shard.
    std::vector<std::optional<proto::SavedShard>> written;
  };

  Duration Interval() const;
  // Whether a save may begin within the time that the shards need to make room for it.
  bool IsNear(Time now, uint64_t step);
  bool IsSaved(const TrainState& state) const;
  bool IsNew(const TrainState& state) const;
  bool IsScheduled(const TrainState& state) const;
  bool IsBest(const TrainState& state) const;
  void Start(Time now, const TrainState& state);
  void Publish();
  void Tidy();
  void OnShardFailure(uint32_t shard, const Status& failure);
  void EmitFailure(uint64_t step, const Status& cause);
  void Fail(uint64_t step, const Status& cause);
  void NoteRunning();

  Outbox& outbox_;
  const Timing& timing_;
  const std::shared_ptr<RunStore> store_;
  const Incarnation coordinator_;
  std::shared_ptr<const Plan> plan_;
  SaveSource* source_ = nullptr;

  std::optional<Saved> saved_;
  std::optional<Save> save_;  // Until it is handed over to be published.
  uint64_t last_id_ = 0;
  uint64_t published_id_ = 0;
  int disk_jobs_ = 0;
  Time advanced_;
  Time timed_out_;  // When a save last failed because nothing was written.
  uint64_t started_step_ = 0;
  Time started_;  // The latest save, or the generation.
  std::optional<Moment> tried_;
  int tries_ = 0;           // At that moment.
  uint64_t told_step_ = 0;  // Of the latest save that has its event, or is about to.
  Status last_failure_;
  std::optional<Time> result_failed_;  // When its save first did, while it is being waited for.
  Status diverged_;
  std::optional<BlindShard> blind_;
  uint64_t store_reads_ = 0;
  uint64_t generations_ = 0;
  std::optional<Time> held_since_;
  uint32_t recent_losses_ = 0;
  bool save_soon_ = false;
  bool near_ = false;
  std::optional<std::pair<Time, uint64_t>> pace_start_;  // The generation's first step.
  bool news_ = false;
  bool gained_ = false;
};

}  // namespace pawl

#endif  // PAWL_PS_COORDINATOR_SAVING_SAVER_H_
