#ifndef PAWL_PS_SHARD_SHARD_SAVER_H_
#define PAWL_PS_SHARD_SHARD_SAVER_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "common/model/plan.h"
#include "common/protocol/machine.h"
#include "ps/checkpoint/shard_io/shard_io.h"
#include "ps/shard/parameters.h"

namespace pawl {

// kNotFound, with the remedy, if this shard cannot see a folder that the coordinator has named.
Status CheckInSight(FileSystem& files, const Path& folder);

// A shard's part in a save: it pins a snapshot, has it written, and keeps the outcome to report.
class ShardSaver {
 public:
  ShardSaver(Outbox& outbox, Storage storage, Path checkpoints, uint32_t shard);
  ~ShardSaver() { Abandon(); }

  // Called with each order, and again once its commit is applied.
  void Obey(const proto::ShardOrder& order, const std::shared_ptr<const Plan>& plan,
            Parameters& parameters);
  void Abandon();

  // Whether a save has ended since the last call.
  bool TakeNews() { return std::exchange(news_, false); }
  void Describe(proto::ShardReport& report) const;

 private:
  struct Save {
    proto::ShardReport::Save report;
    std::shared_ptr<const Plan> plan;
    std::optional<ShardState> snapshot;  // Until it is handed to the disk.
    RowSnapshot rows;
    Tables* tables = nullptr;  // A save is abandoned before they go.
    std::optional<Path> folder;
    std::shared_ptr<TransferProgress> progress = std::make_shared<TransferProgress>();
  };

  void WriteIfPossible();

  Outbox& outbox_;
  Storage storage_;
  Path checkpoints_;
  uint32_t shard_;
  std::optional<Save> save_;
  bool writing_ = false;  // Perhaps an abandoned save.
  bool news_ = false;
};

}  // namespace pawl

#endif  // PAWL_PS_SHARD_SHARD_SAVER_H_
