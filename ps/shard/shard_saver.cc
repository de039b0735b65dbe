#include "ps/shard/shard_saver.h"

#include "common/os/shortage.h"

namespace pawl {
namespace {

Result<proto::SavedShard> WriteAll(Storage storage, const Path& folder, const Plan& plan,
                                   uint32_t shard, const ShardState& state, const RowSnapshot& rows,
                                   TransferProgress& progress) {
  PAWL_ASSIGN_OR_RETURN(proto::SavedShard saved,
                        SaveShard(storage, folder, plan, shard, state, progress));
  if (!plan.has_tables()) return saved;
  PAWL_ASSIGN_OR_RETURN(*saved.mutable_rows(),
                        SaveRows(storage, folder, plan, shard, rows, progress));
  return saved;
}

}  // namespace

Status CheckInSight(FileSystem& files, const Path& folder) {
  if (files.List(folder).status().code() != Status::Code::kNotFound) return {};
  return Status::NotFound(
      fmt::format("it cannot see {}; every shard must share all of the run folder, or its "
                  "checkpoint.store, so check the "
                  "mounts on its host and on shard 0's",
                  folder.string()));
}

ShardSaver::ShardSaver(Outbox& outbox, Storage storage, Path checkpoints, uint32_t shard)
    : outbox_(outbox), storage_(storage), checkpoints_(std::move(checkpoints)), shard_(shard) {}

void ShardSaver::Obey(const proto::ShardOrder& order, const std::shared_ptr<const Plan>& plan,
                      Parameters& parameters) {
  if (save_ && save_->report.id() != order.save().id()) Abandon();
  if (!order.has_save()) {
    Spares& spares = parameters.spares();
    if (auto work = order.save_near() ? spares.Prepare() : spares.Release(parameters.step()))
      outbox_.OnDisk(kBackgroundLane, std::move(work));
    return;
  }
  if (!save_) {
    if (order.save().step() != parameters.step()) return;
    save_ = Save{.plan = plan,
                 .snapshot = parameters.Snapshot(),
                 .rows = parameters.tables().Snapshot(order.save()),
                 .tables = &parameters.tables()};
    save_->report.set_id(order.save().id());
  }
  if (order.save().has_folder_name() && !save_->folder) {
    save_->folder = checkpoints_ / Path(order.save().folder_name()).filename();
  }
  WriteIfPossible();
}

void ShardSaver::Abandon() {
  if (save_) save_->progress->cancelled = true;
  save_.reset();
}

void ShardSaver::Describe(proto::ShardReport& report) const {
  if (!save_) return;
  *report.mutable_save() = save_->report;
  report.mutable_save()->set_bytes(save_->progress->bytes);
}

void ShardSaver::WriteIfPossible() {
  if (writing_ || !save_ || !save_->snapshot || !save_->folder) return;
  writing_ = true;
  // Apart from loading, which must not wait behind a write that hangs.
  outbox_.OnDisk(
      kBackgroundLane,
      [storage = storage_, shard = shard_, save = *save_]() -> Result<proto::SavedShard> {
        Result<proto::SavedShard> saved = WriteAll(storage, *save.folder, *save.plan, shard,
                                                   *save.snapshot, save.rows, *save.progress);
        if (saved.status().code() != Status::Code::kNotFound) return saved;
        // To the coordinator, kNotFound means the folder of the save itself.
        PAWL_RETURN_IF_ERROR(CheckInSight(storage.files, *save.folder));
        return Status::Failed(saved.status().message());
      },
      [this, progress = save_->progress](Result<proto::SavedShard> saved) {
        writing_ = false;
        if (progress->cancelled) return WriteIfPossible();
        if (saved.ok()) {
          save_->tables->OnWritten(saved->rows());
          *save_->report.mutable_saved() = *std::move(saved);
        } else {
          *save_->report.mutable_failure() = ToFailure(WithRemedy(saved.status()));
        }
        news_ = true;
      });
  save_->snapshot.reset();
  save_->rows = {};
}

}  // namespace pawl
